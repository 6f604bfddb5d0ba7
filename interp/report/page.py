"""A run's report as one HTML page that needs no network."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from interp.report.figure_json import figure_json
from interp.report.sections import Report
from interp.runs.data import RunData

_TEMPLATES = Environment(
    loader=PackageLoader("interp.report", "."), autoescape=True, undefined=StrictUndefined
)


def cell(value: Any) -> str:
    """A table's value as people read it."""
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if value is None:
        return "–"
    if not isinstance(value, float):
        return str(value)
    return "–" if pd.isna(value) else f"{value:.3f}"


def render_page(run: RunData, report: Report) -> str:
    """Write a report as HTML.

    Args:
        run: The run, for the page's heading, options and warnings.
        report: What to show.

    Returns:
        The whole page, with Plotly inside it.
    """
    return _TEMPLATES.get_template("page.html").render(
        run=run,
        report=report,
        figures={
            section.name: figure_json(section.body)
            for section in report.sections
            if isinstance(section.body, Figure)
        },
        cell=cell,
        plotly=Markup(get_plotlyjs()),
    )


def notebook_frame(run: RunData, report: Report) -> str:
    """The page in a frame, which keeps its styles out of the notebook and needs no extension."""
    frame = '<iframe srcdoc="{}" style="width: 100%; height: 800px; border: 0"></iframe>'
    return str(Markup(frame).format(render_page(run, report)))
