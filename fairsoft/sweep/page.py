"""A sweep as one HTML page, in the report's style."""

import base64
import io

from jinja2 import ChoiceLoader, PackageLoader
from matplotlib.figure import Figure

from fairsoft.report.page import TEMPLATES
from fairsoft.sweep import charts, digest
from fairsoft.sweep.results import Sweep

LOADER = ChoiceLoader([PackageLoader("fairsoft.sweep", "."), PackageLoader("fairsoft.report")])


def sweep_page(sweep: Sweep) -> str:
    template = TEMPLATES.overlay(loader=LOADER).get_template("sweep.html.jinja")
    return template.render(
        sweep=sweep.header,
        fairness={name: _data_uri(charts.fairness_chart(sweep, name)) for name in sweep.attributes},
        fit=_data_uri(charts.fit_chart(sweep)),
        price=_data_uri(charts.price_chart(sweep)),
        columns=digest.COLUMNS,
        tables=list(digest.method_tables(sweep)),
        key=digest.key(sweep),
        warnings=list(digest.warnings(sweep)),
    )


def _data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
