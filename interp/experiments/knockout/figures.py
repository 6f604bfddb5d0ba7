"""The figures of a knockout's report, and its table of effects."""

import pandas as pd
import plotly.graph_objects as go

from interp.experiments.knockout.effects import Effects
from interp.experiments.knockout.stages import Fixed, Stage
from interp.report import style
from interp.report.panels import head_maps, panels

_CHANGES = {
    "accuracy_change": "change in accuracy",
    "logp_change": "change in the answer's log-probability",
}
_FRESH_POINTS = {
    Stage.CONFIRM: ("on fresh contexts", style.INK),
    Stage.CONTROL: ("control", style.SKY),
}


def effects_table(fresh: pd.DataFrame) -> pd.DataFrame:
    """These rows of the summary, with each change and its interval as text."""
    changes = {title: _estimates(fresh, change) for change, title in _CHANGES.items()}
    return fresh[["stage", "condition", "accuracy"]].assign(**changes)


def forest(effects: Effects) -> go.Figure:
    """A row for each change on fresh contexts, with what the scan gave just below it."""
    rows = pd.concat([effects.confirmed, effects.controls])
    rows["place"] = range(len(rows))
    scanned = rows[["condition", "place"]].merge(effects.scan)
    figure = panels(list(_CHANGES.values()), 60 + 28 * len(rows), shared_yaxes=True)
    for column, change in enumerate(_CHANGES, 1):
        shared = {"mode": "markers", "row": 1, "col": column, "showlegend": column == 1}
        figure.add_scatter(
            x=scanned[change].tolist(),
            y=(scanned["place"] + 0.25).tolist(),
            name="in the scan",
            marker={"color": style.GREY, "symbol": "x-thin-open", "size": 7},
            hovertemplate="%{x:.3f}",
            **shared,
        )
        for stage, points in rows.groupby("stage", sort=False):
            name, tone = _FRESH_POINTS[stage]
            fills = [tone if is_clear else "white" for is_clear in points[f"{change}_clear"]]
            figure.add_scatter(
                x=points[change].tolist(),
                y=points["place"].tolist(),
                name=name,
                error_x=style.error_bars(points, change, color=tone, width=0),
                marker={"color": fills, "line": {"color": tone, "width": 2}, "size": 9},
                hovertemplate="%{x:.3f}",
                **shared,
            )
    return style.named_rows(figure, rows["condition"]).update_xaxes(rangemode="tozero")


def class_bars(classes: pd.DataFrame) -> go.Figure:
    """A stacked bar for each condition of the `classes` table, in the table's order."""
    figure = go.Figure()
    for name, rows in classes.groupby("class"):
        figure.add_bar(
            x=rows["share"].tolist(),
            y=list(range(len(rows))),
            orientation="h",
            name=style.label(name),
            marker_color=style.colour(name),
            hovertext=[f"change {text}" for text in _estimates(rows, "change")],
            hovertemplate="%{x:.2f}, %{hovertext}",
        )
    conditions = classes["condition"].drop_duplicates()
    figure = style.styled(style.named_rows(figure, conditions), 130 + 28 * len(conditions))
    figure.update_layout(barmode="stack", legend={"traceorder": "normal", "y": 1.02})
    return figure.update_xaxes(title_text="share of outputs", range=[0, 1])


def layer_curves(layer_scan: pd.DataFrame) -> go.Figure:
    """Each change against the layer that was blocked."""
    figure = panels(list(_CHANGES.values()))
    for column, (change, title) in enumerate(_CHANGES.items(), 1):
        style.add_curve(figure, layer_scan, change, title, style.INK, column)
    return figure.update_layout(showlegend=False)


def head_grids(head_scan: pd.DataFrame) -> go.Figure:
    """Each change by layer and head, with a dot where it is clear."""
    maps = {
        title: style.head_map(head_scan, change, middle=0, marked=head_scan[f"{change}_clear"])
        for change, title in _CHANGES.items()
    }
    return head_maps(maps, shared=False)


def _estimates(rows: pd.DataFrame, change: str) -> list[str]:
    return [
        "–" if row["condition"] == Fixed.BASELINE else style.estimate(row, change, "+z.2f")
        for _, row in rows.iterrows()
    ]
