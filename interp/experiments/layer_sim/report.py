"""The report of `layer-sim`."""

import math
from collections.abc import Mapping
from itertools import cycle, groupby

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from interp.report import style
from interp.report.curves import Curves, Measure, curve_rows, over_depth
from interp.report.parts import Report, Section
from interp.report.prompt import prompt_section
from interp.runs.data import RunData

# Cells in all the layers' matrices of one measure. More would take the page past 15 MB.
_MOST_CELLS, _MOST_QUERIES = 3_000_000, 500
_MEASURES = ("raw", "centred")
_MOST_PAIRS, _HOVER_CHARACTERS, _EDGE_CHARACTERS = 21, 130, 60


def draw(run: RunData) -> Report:
    summary, layers = run.tables["summary"], run.arrays["layers"].tolist()
    gaps = summary.pivot(index="layer", columns="measure", values="gap")
    peak = int(np.argmax(gaps["raw"].fillna(-np.inf)))
    kinds = run.episodes[0].kinds
    total, order = len(kinds), list(dict.fromkeys(kinds))
    by_kind = sorted(range(total), key=lambda index: order.index(kinds[index]))
    most = min(_MOST_QUERIES, math.isqrt(_MOST_CELLS // len(layers)))
    shown = [by_kind[place] for place in style.spaced(total, most)]
    sample = (
        f" Only {len(shown)} evenly spaced queries of the {total} are drawn; the tables and "
        "arrays use them all."
    )
    several = len(run.episodes) > 1
    sections = [
        Section(
            "similarity",
            "Similarity between queries" + (", in the first context" if several else ""),
            _heat_maps(run, shown, peak),
            "Each cell is the cosine between two queries' activations; hover to read both. Blocks "
            "along the diagonal mean that queries of one kind resemble each other more than they "
            "resemble the rest. Raw cosines are dominated by a mean vector that all queries share, "
            "and their colour scale is stretched to each layer's range. The centred map removes "
            "that mean and keeps one scale." + (sample if len(shown) < total else ""),
        ),
        Section(
            "gap",
            "The gap in every layer",
            _gaps(run),
            "The gap is the mean similarity within kinds minus the mean between kinds; at zero, "
            f"the kinds look alike. {_caveat(run)} "
            + style.interval_note(len(run.episodes), run.own_prompts),
        ),
        prompt_section(run.episodes[0]),
    ]
    compared = "the kinds of query" if run.own_prompts else "simple and composite queries"
    return Report(
        f"Do {compared} look alike?",
        [
            _finding(summary, measure, gaps[measure].idxmax())
            for measure in _MEASURES
            if gaps[measure].notna().any()
        ],
        _digest(summary, [layers[index] for index in {*style.spaced(len(layers), 7), peak}]),
        sections,
    )


def _caveat(run: RunData) -> str:
    if not run.own_prompts:
        return (
            "Kinds also differ in their operators and lengths, so a gap alone does not show that "
            "the model recognises composition."
        )
    return (
        "“Length alone” is the gap when each query is replaced by those nearest to it in length: "
        "only what lies above it needs another explanation, and the queries' words may be one."
    ) + " pairs.csv has each pair of kinds." * (
        run.tables["pairs"]["kinds"].nunique() > _MOST_PAIRS
    )


def _finding(summary: pd.DataFrame, measure: str, layer: int) -> str:
    row = summary.set_index(["measure", "layer"]).loc[measure, layer]
    return (
        f"The {measure} gap is largest in layer {layer}: {row['within']:.3f} within kinds and "
        f"{row['between']:.3f} between them."
        + (
            f" Of that gap of {row['gap']:.3f}, length alone gives {row['length_gap']:.3f}."
            if "length_gap" in row
            else ""
        )
        + (" So early, that reflects which tokens a query holds." if layer == 0 else "")
    )


def _digest(summary: pd.DataFrame, layers: list[int]) -> pd.DataFrame:
    rows = summary[summary["layer"].isin(layers)].set_index(["measure", "layer"])
    columns = {
        f"{measure} {value.replace('_', ' ')}": rows.loc[measure][value]
        for measure in _MEASURES
        for value in (
            ("gap", "length_gap") if "length_gap" in rows else ("within", "between", "gap")
        )
    }
    return pd.DataFrame(columns).reset_index()


def _heat_maps(run: RunData, shown: list[int], start: int) -> go.Figure:
    queries = [run.episodes[0].queries[index] for index in shown]
    # Numbered, because Plotly merges equal labels. Hover reads them from the axes, so the text is
    # stored once per query and not once per cell.
    names = [
        style.label(f"{index} ({query.kind}) ") + style.label(query.text, _HOVER_CHARACTERS)
        for index, query in zip(shown, queries, strict=True)
    ]
    cells = np.ix_(shown, shown)
    frames = [
        [go.Heatmap(z=raw[cells]), go.Heatmap(z=centred[cells])]
        for raw, centred in zip(
            run.arrays["similarity"], run.arrays["similarity_centred"], strict=True
        )
    ]
    figure = make_subplots(
        cols=2, horizontal_spacing=0.14, subplot_titles=["Raw cosine", "Centred cosine"]
    )
    scales: list[dict[str, object]] = [
        {"colorscale": "Viridis"},
        {"colorscale": "RdBu", "reversescale": True, "zmin": -1, "zmax": 1},
    ]
    for column, (trace, scale) in enumerate(zip(frames[start], scales, strict=True), 1):
        figure.add_heatmap(
            z=trace.z,
            x=names,
            y=names,
            hovertemplate="%{y}<br>%{x}<br>cosine %{z:.3f}<extra></extra>",
            colorbar={"x": 0.435 if column == 1 else 1.005, "thickness": 12},
            row=1,
            col=column,
            **scale,
        )
        _mark_blocks(figure, [query.kind for query in queries], column, style.palette(run.episodes))
    axis = {"type": "category", "showticklabels": False, "ticks": "", "showgrid": False}
    figure.update_xaxes(**axis, range=[-0.5, len(names) - 0.5])
    figure.update_yaxes(**axis, range=[len(names) - 0.5, -0.5])
    style.add_layer_slider(figure, run.arrays["layers"].tolist(), frames, start)
    return style.styled(figure, 600).update_layout(margin={"l": 30})


def _mark_blocks(figure: go.Figure, kinds: list[str], column: int, tone: style.Palette) -> None:
    x, y = ("x", "y") if column == 1 else ("x2", "y2")
    edge = -0.5
    for kind, members in groupby(kinds):
        size = len(list(members))
        text = {
            "text": f"<b>{style.label(kind, max(9, _EDGE_CHARACTERS * size // len(kinds)))}</b>",
            "font": {"color": tone(kind)},
            "showarrow": False,
        }
        middle = edge + size / 2
        figure.add_annotation(x=middle, xref=x, y=0, yref=f"{y} domain", yanchor="top", **text)
        figure.add_annotation(
            x=0, xref=f"{x} domain", y=middle, yref=y, xanchor="right", textangle=-90, **text
        )
        if edge > 0:
            rule = {"type": "line", "line": {"color": style.INK, "width": 1}}
            figure.add_shape(x0=edge, x1=edge, xref=x, y0=0, y1=1, yref=f"{y} domain", **rule)
            figure.add_shape(y0=edge, y1=edge, yref=y, x0=0, x1=1, xref=f"{x} domain", **rule)
        edge += size


def _gaps(run: RunData) -> go.Figure:
    figure = make_subplots(cols=2, subplot_titles=["Raw cosine", "Centred cosine"])
    summary, pairs = run.tables["summary"], run.tables["pairs"]
    for column, measure in enumerate(_MEASURES, 1):
        overall = summary[summary["measure"] == measure]
        style.add_curve(figure, overall, "gap", "all kinds", style.INK, column)
        if "length_gap" in overall:
            style.add_curve(
                figure, overall, "length_gap", "length alone", style.GREY, column, "dash"
            )
        if not 1 < pairs["kinds"].nunique() <= _MOST_PAIRS:  # One pair is the curve of all kinds.
            continue
        tones = cycle(style.SERIES[1:])
        for name, rows in pairs[pairs["measure"] == measure].groupby("kinds", sort=False):
            style.add_curve(figure, rows, "gap", name, next(tones), column, dash="dot")
    figure.update_yaxes(rangemode="tozero")
    figure.update_yaxes(title_text="within − between", col=1)
    return style.styled(figure, 400)


MEASURES = {
    "gap": Measure(
        "The gap in similarity",
        "within − between",
        "Mean similarity within kinds minus that between them. Kinds also differ in their tokens,"
        " so a gap alone does not show composition. A dotted line is what length alone gives.",
        one_scale=False,
    ),
}


def curves(runs: Mapping[str, RunData]) -> Curves:
    """What `compare` overlays."""
    return over_depth(runs, _curves_of)


def _curves_of(run: RunData) -> Curves:
    for measure, rows in run.tables["summary"].groupby("measure", sort=False):
        yield curve_rows(rows, "gap", "gap", f"{measure} cosine", rows.get("length_gap", np.nan))


def answer(run: RunData) -> str:
    """For `study`: a short answer that says no more than the tests show."""
    rows = run.tables["summary"].query("measure == 'centred'").dropna(subset="gap")
    if rows.empty:
        return "Centred similarity is undefined: the queries' activations are all the same."
    best = rows.loc[rows["gap"].idxmax()]
    return (
        f"The centred gap in similarity is largest in layer {best['layer']}, at "
        f"{style.estimate(best, 'gap')}; the queries' operators alone can cause such a gap."
    )
