"""The figures of `sweep`: curves against a number of examples, in panels."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from interp.experiments.sweep.verdicts import condition_name
from interp.report import style
from interp.report.curves import COUNT_TITLES

_COLUMNS = 3
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
_VALUE_TITLES = {"accuracy": "accuracy", "logp_answer": "log-probability of the answer"}


class _Panel(NamedTuple):
    table: pd.DataFrame
    row: int
    column: int


def value_curves(
    means: pd.DataFrame, axis: str, value: str, panel_axes: list[str], line_axes: list[str]
) -> go.Figure:
    """`value` against `axis`, in panels by `panel_axes`, with lines by `line_axes`."""
    title = _VALUE_TITLES[value]
    names = [name or title for name in _condition_names(means, line_axes)]
    looks = dict(zip(names, _colours_and_dashes(means, line_axes), strict=True))
    figure, panels = _panels(means.assign(name=names), axis, panel_axes)
    for table, row, column in panels:
        for name, line in table.groupby("name", sort=False):
            colour, dash = looks[name]
            style.add_curve(figure, line, value, name, colour, column, dash, row=row, x=axis)
    return figure.update_yaxes(rangemode="tozero").update_yaxes(title_text=title, col=1)


def change_curves(
    changes: pd.DataFrame, axis: str, baseline: int, line_axes: list[str]
) -> go.Figure:
    """The change in accuracy from the `baseline` value of `axis`, with a panel for each model."""
    # Each line starts from no change, or with two values they would all be dots in one place.
    starts = changes.drop_duplicates(["model", *line_axes])
    starts = starts.assign(**{axis: baseline}, accuracy=0.0, accuracy_low=0.0, accuracy_high=0.0)
    figure = value_curves(pd.concat([starts, changes]), axis, "accuracy", ["model"], line_axes)
    return figure.update_yaxes(title_text="change in accuracy", col=1)


def class_curves(means: pd.DataFrame, axis: str, panel_axes: list[str]) -> go.Figure:
    """The share of each class of output against `axis`."""
    figure, panels = _panels(means, axis, panel_axes)
    for table, row, column in panels:
        for share in means.filter(like="share_"):
            name = share.removeprefix("share_")
            style.add_curve(figure, table, share, name, style.colour(name), column, row=row, x=axis)
    return figure.update_yaxes(rangemode="tozero").update_yaxes(title_text="share", col=1)


def _panels(
    means: pd.DataFrame, axis: str, panel_axes: list[str]
) -> tuple[go.Figure, list[_Panel]]:
    """An empty figure with a panel for each condition of `panel_axes`, and what goes in each."""
    titles, panels = [], []
    groups = means.sort_values(axis, kind="stable").groupby(panel_axes, sort=False)
    for index, (values, table) in enumerate(groups):
        condition = dict(zip(panel_axes, values, strict=True))
        titles.append(style.label(condition_name(condition, panel_axes)))
        panels.append(_Panel(table, row=index // _COLUMNS + 1, column=index % _COLUMNS + 1))
    rows = math.ceil(len(panels) / _COLUMNS)
    figure = make_subplots(
        rows=rows,
        cols=min(len(panels), _COLUMNS),
        shared_yaxes="all",
        vertical_spacing=0.35 / rows,
        subplot_titles=titles,
    )
    figure.update_xaxes(title_text=COUNT_TITLES[axis], tickvals=means[axis].unique().tolist())
    figure.update_layout(legend_y=1 + 0.1 / rows)
    return style.styled(figure, 60 + 300 * rows), panels


def _colours_and_dashes(means: pd.DataFrame, line_axes: list[str]) -> list[tuple[str, str]]:
    """One for each row. A kind of query keeps its colour, and dashes tell the rest."""
    conditions = _condition_names(means, [axis for axis in line_axes if axis != "query_kind"])
    distinct = list(dict.fromkeys(conditions))
    if "query_kind" not in line_axes:
        colours = dict(zip(distinct, cycle(style.SERIES)))
        return [(colours[condition], "solid") for condition in conditions]
    dashes = dict(zip(distinct, cycle(_DASHES)))
    return [
        (style.colour(kind), dashes[condition])
        for kind, condition in zip(means["query_kind"], conditions, strict=True)
    ]


def _condition_names(means: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    return [condition_name(row, axes) for row in means.to_dict("records")]
