"""What `compare` shows of `layer-sim` runs besides their curves: which layers are alike."""

from collections.abc import Mapping

import pandas as pd
import plotly.graph_objects as go

from interp.experiments.layer_sim.alignment import alignments
from interp.report import style
from interp.report.comparison import Additions, Comparison, NamedTables, Warn
from interp.report.sections import Section
from interp.runs.data import RunData

_MOST_PAIRS = 6
_LONGEST_LABEL = 60


def _tables(runs: Mapping[str, RunData], warn: Warn) -> NamedTables:
    for table in alignments(runs, warn):
        yield "cka", table


def _draw(tables: Mapping[str, pd.DataFrame]) -> Additions:
    if "cka" not in tables:
        return Additions()
    pairs = [rows for _, rows in tables["cka"].groupby(["run", "other_run"], sort=False)]
    shown = pairs[:_MOST_PAIRS]
    findings = [_finding(rows) for rows in shown]
    if len(pairs) > len(shown):
        findings.append(f"cka.csv has the other {len(pairs) - len(shown)} pairs of runs.")
    sections = [_section(rows, number) for number, rows in enumerate(shown, 1)]
    return Additions(after_curves=sections, findings=findings)


def _finding(rows: pd.DataFrame) -> str:
    pair = rows.iloc[0]  # For the columns that all its rows share.
    names = f"{pair['run']} and {pair['other_run']}"
    nearest = _at_nearest_depths(rows).dropna(subset="cka")
    if nearest.empty:
        return f"The CKA of {names} is undefined: the queries' activations do not differ."
    cka = nearest["cka"]
    return (
        f"At the nearest depths, the CKA of {names} has a median of {cka.median():.2f} "
        f"(from {cka.min():.2f} to {cka.max():.2f}), where shuffled queries give "
        f"{nearest['shuffled'].median():.2f}. {_basis(pair)}"
    )


def _at_nearest_depths(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each layer of the run with fewer layers, each of which has a counterpart."""
    fewer = min(("layer", "other_layer"), key=lambda column: rows[column].nunique())
    distance = (rows["depth"] - rows["other_depth"]).abs()
    return rows.loc[distance.groupby(rows[fewer]).idxmin()]


def _basis(pair: pd.Series) -> str:
    contexts = "the same context" if pair["same_context"] else "different contexts"
    return f"It is on the {pair['queries']} queries that both runs ask, after {contexts}."


def _section(rows: pd.DataFrame, number: int) -> Section:
    pair = rows.iloc[0]
    return Section(
        f"cka-{number}",
        f"Which layers of {pair['run']} and {pair['other_run']} are alike?",
        _heat_map(rows, pair["run"], pair["other_run"]),
        "Linear CKA is 1 where two layers arrange the queries alike, up to rotation and scale. "
        f"{_basis(pair)} Hover for what shuffled queries would give. A blank is a layer in which "
        "the queries do not differ.",
    )


def _heat_map(rows: pd.DataFrame, label: str, other_label: str) -> go.Figure:
    cka = rows.pivot(index="other_layer", columns="layer", values="cka")
    shuffled = rows.pivot(index="other_layer", columns="layer", values="shuffled")
    heat = go.Heatmap(
        z=cka.to_numpy().tolist(),
        x=[str(layer) for layer in cka.columns],
        y=[str(layer) for layer in cka.index],
        customdata=shuffled.to_numpy().tolist(),
        colorscale="Viridis",
        zmin=0,
        zmax=1,
        colorbar={"title": "linear CKA", "thickness": 12},
        hovertemplate="layers %{x} and %{y}: %{z:.3f}, shuffled %{customdata:.3f}<extra></extra>",
    )
    figure = go.Figure(heat)
    axis = {"type": "category", "constrain": "domain", "showgrid": False}
    figure.update_xaxes(title_text=f"layer of {style.label(label, _LONGEST_LABEL)}", **axis)
    figure.update_yaxes(title_text=f"layer of {style.label(other_label, _LONGEST_LABEL)}", **axis)
    figure.update_yaxes(scaleanchor="x", scaleratio=cka.shape[1] / cka.shape[0])
    return style.styled(figure, 520).update_layout(width=620)


COMPARISON = Comparison(tables=_tables, draw=_draw)
