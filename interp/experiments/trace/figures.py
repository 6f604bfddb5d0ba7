"""The figures of a trace's report."""

import pandas as pd
import plotly.graph_objects as go

from interp.experiments.trace.analysis import strongest
from interp.report import style
from interp.report.panels import head_maps, panels
from interp.report.wording import layer_or_head

_MOST_PANELS = 6


def place_map(summary: pd.DataFrame) -> go.Figure:
    """The share recovered by place and layer, with the places in the prompt's order."""
    places = summary["place"].drop_duplicates()
    grid = summary.pivot(index="place", columns="layer", values="recovered").loc[places]
    reach = max(1.0, grid.abs().max(axis=None))
    heat = go.Heatmap(
        z=grid.to_numpy().tolist(),
        x=[str(layer) for layer in grid.columns],
        y=list(range(len(places))),
        hovertext=[[style.label(place)] * grid.shape[1] for place in places],
        colorscale="RdBu",
        reversescale=True,
        zmin=-reach,
        zmax=reach,
        ygap=1,
        colorbar={"title": {"text": "share recovered", "side": "right"}, "thickness": 12},
        hovertemplate="%{hovertext}, layer %{x}: %{z:.3f}<extra></extra>",
    )
    figure = style.named_rows(go.Figure(heat), places).update_yaxes(showgrid=False)
    figure.update_xaxes(title_text="layer", type="category")
    return style.styled(figure, 130 + max(16, min(40, 400 // len(places))) * len(places))


def heads_by_place(summary: pd.DataFrame) -> go.Figure:
    """A map by layer and head for each of the strongest places."""
    maps = {
        place: style.head_map(rows, "recovered", middle=0)
        for place, rows in _strongest_places(summary)
    }
    return head_maps(maps, shared=True)


def layer_curves(summary: pd.DataFrame) -> go.Figure:
    """The map's strongest rows, with their intervals."""
    figure = panels(["share recovered"], 340)
    for (place, rows), tone in zip(_strongest_places(summary), style.SERIES, strict=False):
        style.add_curve(figure, rows.sort_values("layer"), "recovered", place, tone)
    return figure


def confirmed_points(fresh: pd.DataFrame) -> go.Figure:
    """A row for each confirmed cell, with its control just below it."""
    rows, figure = pd.Series(range(len(fresh))), go.Figure()
    fills = [style.INK if is_clear else "white" for is_clear in fresh["clear"]]
    figure.add_scatter(
        x=fresh["recovered"].tolist(),
        y=rows.tolist(),
        name="copied from the clean run",
        error_x=style.error_bars(fresh, "recovered", color=style.INK, width=0),
        marker={"color": fills, "line": {"color": style.INK, "width": 2}, "size": 9},
    )
    figure.add_scatter(
        x=fresh["control"].tolist(),
        y=(rows + 0.25).tolist(),
        name="a random change as large",
        error_x=style.error_bars(fresh, "control", color=style.SKY, width=0),
        marker={"color": style.SKY, "size": 6},
    )
    figure.update_traces(mode="markers", hovertemplate="%{x:.3f}")
    names = fresh["place"] + ", " + fresh.apply(layer_or_head, axis=1)
    figure = style.styled(style.named_rows(figure, names), 130 + 28 * len(fresh))
    return figure.update_xaxes(title_text="share recovered").update_layout(legend_y=1.02)


def _strongest_places(summary: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """In the prompt's order."""
    by_strength = pd.concat([strongest(summary, len(summary)), summary])["place"].drop_duplicates()
    kept = summary[summary["place"].isin(by_strength.head(_MOST_PANELS))]
    return list(kept.groupby("place", sort=False))
