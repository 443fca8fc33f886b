"""A run in a few lines of Markdown."""

import re
from collections.abc import Iterable, Iterator

from fairsoft.report.reading import Report
from fairsoft.text import counted, on_one_line, ratio

# What starts markup within a line, and what makes a renderer turn an address into a link.
MARKUP = re.compile(r"[\\`*_\[\]<>|$&~#@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
MEASURES = ("soft_balance", "hard_balance", "impact_ratio")


def summary(report: Report) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    run = report.stored.run
    trial = " (trial)" if run["is_trial"] else ""
    yield f"# {escaped(run['audit'])}, {run['as_of']}{trial}: {run['verdict'].upper()}"
    yield escaped(" ".join(report.standing))
    if failure := report.later_failure:
        yield f"**A later attempt, for {failure['as_of']}, failed.** {escaped(failure['error'])}"
    yield "\n".join(
        f"- **{reason['severity'].capitalize()}:** {escaped(reason['message'])}"
        for reason in report.reasons + report.notes
    )
    yield "\n".join(_table(report))
    if remedy := report.remedy:
        yield f"{escaped(remedy.text)} {escaped(remedy.command)}"
    if run["changes"]:
        yield f"Changed since the previous run: {escaped(run['changes'])}."
    yield (
        f"Run `{run['run_id']}` audited {counted(run['n_rows'])}. The verdict is that of "
        f"the {report.audited_model} model. It is statistical evidence, not a legal finding."
    )


def _table(report: Report) -> Iterator[str]:
    yield table_row(["Attribute", "Model", "Balance", "By label", "Impact ratio", "Verdict"])
    yield table_row(["---", "---", "--:", "--:", "--:", "---"])
    for row in report.stored.metrics.sort("attribute", maintain_order=True).to_dicts():
        figures = (ratio(row[measure]) for measure in MEASURES)
        yield table_row([escaped(row["attribute"]), row["model"], *figures, row["verdict"]])


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def escaped(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", on_one_line(text))
