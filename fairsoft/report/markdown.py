"""A run in a few lines of Markdown."""

import re
from collections.abc import Iterator

from fairsoft.report.reading import Report
from fairsoft.text import Table, counted, on_one_line, ratio

# What starts markup within a line, and what makes a renderer turn an address into a link.
MARKUP = re.compile(r"[\\`*_\[\]<>|$&~#@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
FIGURES = ("soft_balance", "hard_balance", "impact_ratio")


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
    yield grid(_metrics(report))
    if remedy := report.remedy:
        yield f"{escaped(remedy.text)} {escaped(remedy.command)}"
    if run["changes"]:
        yield f"Changed since the previous run: {escaped(run['changes'])}."
    yield (
        f"Run `{run['run_id']}` audited {counted(run['n_rows'])}. The verdict is that of "
        f"the {report.audited_model} model. It is statistical evidence, not a legal finding."
    )


def _metrics(report: Report) -> Table:
    header = "Attribute", "Model", "Balance", "By label", "Impact ratio", "Verdict"
    rows = [
        [row["attribute"], row["model"], *(ratio(row[name]) for name in FIGURES), row["verdict"]]
        for row in report.stored.metrics.sort("attribute", maintain_order=True).to_dicts()
    ]
    return Table("", header, rows, n_text=2)


def grid(table: Table) -> str:
    rule = ["---"] * table.n_text + ["--:"] * (len(table.header) - table.n_text)
    header, *rows = (map(escaped, row) for row in [table.header, *table.rows])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def escaped(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", on_one_line(text))
