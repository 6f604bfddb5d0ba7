"""The report of `compare`."""

from collections.abc import Iterator
from itertools import islice

import pandas as pd
import plotly.graph_objects as go

from interp import registry
from interp.experiments.knockout.figures import effects_table
from interp.experiments.study.report import answers
from interp.report import style
from interp.report.curves import COUNT_TITLES
from interp.report.panels import panels, place
from interp.report.parts import Report, Section
from interp.runs.data import RunData

_DEPTH = "Relative depth is the share of a model's layers that have run; hover for the layer."
_DASHES = ("solid", "dash", "dashdot", "longdash")
_MOST_PANELS, _MOST_PAIRS, _LABEL = 8, 6, 60


def draw(run: RunData) -> Report:
    tables = run.tables
    sections = [
        Section("runs", "What differs", tables["runs"], "All other options are the same."),
        *_tables(tables),
        *_overlays(tables["summary"]),
    ]
    differing = list(tables["runs"])[1:]
    findings = [f"The runs differ in {', '.join(differing)}."] if differing else []
    if len(differing) > 1:
        findings[0] += " A difference between their curves could come from any of these."
    if "cka" in tables:
        pairs = [rows for _, rows in tables["cka"].groupby(["run", "other_run"], sort=False)]
        sections += [_cka(rows, number) for number, rows in enumerate(pairs[:_MOST_PAIRS], 1)]
        findings += [_alike(rows) for rows in pairs[:_MOST_PAIRS]]
        if len(pairs) > _MOST_PAIRS:
            findings.append(f"cka.csv has the other {len(pairs) - _MOST_PAIRS} pairs of runs.")
    digest = _extremes(tables["summary"])
    if len(digest):
        reading = "Each curve's point furthest from zero. Picked from many, it leans that way."
        sections.append(Section("extremes", "Where each curve peaks", digest, reading))
    else:
        digest = tables["runs"]
    return Report(
        f"How do these {run.settings['compared']} runs differ?", findings, digest, sections
    )


def _tables(tables: dict[str, pd.DataFrame]) -> Iterator[Section]:
    if "answers" in tables:
        asked = tables["answers"].groupby("question", sort=False)
        for number, (question, rows) in enumerate(asked, 1):
            said = {name: " ".join(answers(own)) for name, own in rows.groupby("run", sort=False)}
            table = pd.DataFrame({"run": list(said), "answer": list(said.values())})
            yield Section(f"answers-{number}", question, table, "")
    if "confirmed" in tables:
        rows = tables["confirmed"]
        yield Section(
            "confirmed",
            "Knockout on fresh contexts",
            rows[["run"]].join(effects_table(rows)),
            "Each run confirms the layers and heads that its own scan chose. The intervals are "
            "not corrected for the number of tests.",
        )


def _overlays(summary: pd.DataFrame) -> Iterator[Section]:
    names = summary["run"].unique().tolist()
    for (measure, axis), rows in summary.groupby(["measure", "axis"], sort=False):
        look = registry.report_module(rows["part"].iloc[0]).MEASURES[measure]
        title, unit, reading = look.title, look.unit, look.reading
        groups = dict(islice(rows.groupby("panel", sort=False), _MOST_PANELS))
        figure = panels(list(groups))
        for index, panel in enumerate(groups.values()):
            for name, own in panel.groupby("run", sort=False):
                _add(figure, own, name, names.index(name), *place(index))
        figure.update_xaxes(title_text=COUNT_TITLES.get(axis, "relative depth"))
        figure.update_yaxes(title_text=unit)
        if look.one_scale:
            figure.update_yaxes(matches="y")
        if look.from_zero:
            figure.update_yaxes(rangemode="tozero")
        if axis == "depth":
            figure.update_xaxes(range=[0, 1.02])
        else:
            figure.update_xaxes(tickvals=rows["x"].unique().tolist())
        if rows["baseline"].isna().all():
            reading = reading.partition(" A dotted")[0]
        if (more := rows["panel"].nunique() - len(groups)) > 0:
            reading += f" summary.csv has {more} more panels."
        yield Section(
            measure if axis == "depth" else f"{measure}-{axis}",
            title if axis == "depth" else f"{title} against the {COUNT_TITLES[axis]}",
            figure.update_layout(showlegend=True),
            f"{reading} Bands are each run's own 95% intervals, where it has any, and not a test "
            f"of the difference. {_DEPTH * (axis == 'depth')}",
        )


def _add(
    figure: go.Figure, rows: pd.DataFrame, name: str, number: int, row: int, column: int
) -> None:
    turn, index = divmod(number, len(style.SERIES))
    tone, dash = style.SERIES[index], _DASHES[turn % len(_DASHES)]
    if rows["baseline"].notna().any():
        figure.add_scatter(
            x=rows["x"].tolist(),
            y=rows["baseline"].tolist(),
            mode="lines" if len(rows) > 1 else "markers",
            line={"color": tone, "dash": "dot", "width": 1},
            marker={"symbol": "line-ew-open"},
            legendgroup=name,
            showlegend=False,
            hovertemplate="baseline %{y:.3f}<extra></extra>",
            row=row,
            col=column,
        )
    style.add_curve(figure, rows, "value", name, tone, column, dash, row, "x")
    where = "layer %{customdata}" if rows["axis"].iloc[0] == "depth" else "%{x}"
    figure.data[-1].update(customdata=rows["layer"].tolist(), hovertemplate=where + ": %{y:.3f}")


def _extremes(summary: pd.DataFrame) -> pd.DataFrame:
    known = summary.dropna(subset="value")
    curves = known.groupby(["measure", "axis", "panel"], sort=False)
    return pd.DataFrame(
        {"measure": row["measure"], "panel": row["panel"], "run": row["run"]}
        | {"peak": style.estimate(row, "value"), "at": _where(row)}
        for _, panel in curves
        for _, own in panel.groupby("run", sort=False)
        for row in [own.loc[own["value"].abs().idxmax()]]
    )


def _where(row: pd.Series) -> str:
    if row["axis"] == "depth":
        return f"layer {row['layer']}, depth {row['x']:.2f}"
    return f"{row['axis']}={row['x']:.0f}"


def _alike(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    apart = (rows["depth"] - rows["other_depth"]).abs()
    # From the run with fewer layers, each of which has a counterpart.
    side = min(("layer", "other_layer"), key=lambda name: rows[name].nunique())
    nearest = rows.loc[apart.groupby(rows[side]).idxmin()].dropna(subset="cka")
    pair = f"{first['run']} and {first['other_run']}"
    if nearest.empty:
        return f"The CKA of {pair} is undefined: the queries' activations do not differ."
    return (
        f"At the nearest depths, the CKA of {pair} has a median of {nearest['cka'].median():.2f} "
        f"(from {nearest['cka'].min():.2f} to {nearest['cka'].max():.2f}), where shuffled queries "
        f"give {nearest['shuffled'].median():.2f}. {_basis(first)}"
    )


def _basis(row: pd.Series) -> str:
    contexts = "the same context" if row["same_context"] else "different contexts"
    return f"It is on the {row['queries']} queries that both runs ask, after {contexts}."


def _cka(rows: pd.DataFrame, number: int) -> Section:
    first = rows.iloc[0]
    cka, shuffled = (
        rows.pivot(index="other_layer", columns="layer", values=value)
        for value in ("cka", "shuffled")
    )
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
    figure.update_xaxes(title_text=f"layer of {style.label(first['run'], _LABEL)}", **axis)
    figure.update_yaxes(title_text=f"layer of {style.label(first['other_run'], _LABEL)}", **axis)
    figure.update_yaxes(scaleanchor="x", scaleratio=cka.shape[1] / cka.shape[0])
    return Section(
        f"cka-{number}",
        f"Which layers of {first['run']} and {first['other_run']} are alike?",
        style.styled(figure, 520).update_layout(width=620),
        "Linear CKA is 1 where two layers arrange the queries alike, up to rotation and scale. "
        f"{_basis(first)} Hover for what shuffled queries would give. A blank is a layer in which "
        "the queries do not differ.",
    )
