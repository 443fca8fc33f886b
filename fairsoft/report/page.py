"""A run as one HTML page. The words and the layout are in templates/."""

import base64
import json
from dataclasses import fields

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fairsoft import text
from fairsoft.audit.profiles import NOTABLE_PROXY
from fairsoft.models import MODELS
from fairsoft.report.charts import trend_svg
from fairsoft.report.heatmaps import heat_maps, worst_cells
from fairsoft.report.profiles import profile_cells, stands_out
from fairsoft.report.reading import Report
from fairsoft.report.timeline import events


def _shown(value: object) -> object:
    is_name = isinstance(value, str) and not isinstance(value, Markup)
    return text.on_one_line(str(value)) if is_name else value


TEMPLATES = Environment(
    loader=PackageLoader("fairsoft.report"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(
    amount=text.amount,
    counted=lambda number, noun="": text.counted(number, noun) if noun else f"{number:,}",
    percent=text.percent,
    ratio=text.ratio,
)
TEMPLATES.globals.update(MODELS=MODELS)


def page(report: Report) -> str:
    stored, audited = report.stored, report.audited_model
    tables = {
        field.name: getattr(stored, field.name).to_dicts()
        for field in fields(stored)
        if field.name != "run"
    }
    audited_first = sorted(tables["models"], key=lambda row: row["model"] != audited)
    models = {row["model"]: row for row in audited_first}
    return TEMPLATES.get_template("page.html.jinja").render(
        tables,
        report=report,
        run=stored.run,
        versions=json.loads(stored.run["versions"]),
        audited=audited,
        models=models,
        heat_maps={model: heat_maps(report, model) for model in models},
        worst_cells={model: worst_cells(report, model) for model in models},
        profile_cells={model: profile_cells(stored, model) for model in models},
        stands_out=stands_out,
        charts=_charts(report),
        history=report.history.filter(model=audited).to_dicts(),
        events=events(report),
        notable_proxy=NOTABLE_PROXY,
    )


def _charts(report: Report) -> dict[str, str]:
    """The trend of each attribute that was judged on two dates or more, as an image's address."""
    judged = report.history.drop_nulls("soft_balance")
    return {
        name: f"data:image/svg+xml;base64,{base64.b64encode(trend_svg(report, name)).decode()}"
        for name in report.attributes
        if judged.filter(attribute=name)["as_of"].n_unique() > 1
    }
