"""The report of `patch`."""

from collections.abc import Iterator, Mapping

import pandas as pd
import plotly.graph_objects as go

from interp.report import style
from interp.report.curves import Curves, Measure, curve_rows, over_depth
from interp.report.panels import head_maps, panels, place
from interp.report.parts import Report, Section
from interp.report.prompt import prompt_section
from interp.runs.data import RunData

_TONES = {
    "patch": style.INK,
    "mean difference": style.ORANGE,
    "probe": style.ORANGE,
    "random": style.GREY,
}
_SHOWN = 16
_CHOSEN = (
    "The share of the difference recovered, and how many outputs are the source's answer before "
    "and after copying that layer. Each is the best of many on these same prompts: test it again "
    "with another seed."
)


def draw(run: RunData) -> Report:
    summary, settings = run.tables["summary"], run.settings
    layers, heads = (summary[summary["change"] == name] for name in ("patch", "patch head"))
    steered = summary[~summary["change"].isin(["patch", "patch head"])]
    note = style.interval_note(summary["contexts"].min(), run.own_prompts)
    where = "the last prompt token" + " and where the answers part" * settings["at_difference"]
    sections = [
        Section(
            "layers",
            f"Copying {settings['site']} from source to target",
            _curves(layers),
            f"Each panel is source → target. One layer is copied, at {where}. At the first token "
            "where the two answers differ, 0 leaves the target's logit difference as it was, and 1 "
            f"makes it the source's. {note}",
        )
    ]
    if len(heads):
        groups = heads.groupby("direction", sort=False)
        maps = {name: style.head_map(own, "recovered", 0) for name, own in groups}
        reading = "The share recovered by one head's z, in the strongest layers."
        sections.append(Section("heads", "One head at a time", head_maps(maps, True), reading))
    if len(steered):
        along = " Only its part that the probe reads is added." if settings["probe"] else ""
        sections.append(
            Section(
                "steering",
                f"Adding a direction to {settings['site']}, at strength {settings['strength']:g}",
                _curves(steered),
                "The direction is the mean of source less target in the other contexts, at the "
                f"last prompt token.{along} The model uses it where it does more than a random "
                f"direction of the same norm. {note}",
            )
        )
    if "lens" in run.tables:
        sections.append(_lens(run.tables["lens"], note))
    sections += [_outputs(run.tables["outputs"]), prompt_section(run.episodes[0])]
    digest = _digest(layers, heads, steered, run.tables["outputs"])
    sections.insert(0, Section("best", "The strongest in each direction", digest, _CHOSEN))
    findings = [*_findings(layers), *_overtaking(run.tables.get("lens"))]
    return Report("Which activations carry the difference?", findings, digest, sections)


def _best(rows: pd.DataFrame) -> pd.Series:
    return rows.loc[rows["recovered"].fillna(0).idxmax()]


def _digest(
    layers: pd.DataFrame, heads: pd.DataFrame, steered: pd.DataFrame, outputs: pd.DataFrame
) -> pd.DataFrame:
    table = []
    for direction, own in layers.groupby("direction", sort=False):
        best, said = _best(own), outputs[outputs["direction"] == direction]
        before, after = (
            (said[when] == said["source_answer"]).sum() for when in ("before", "after")
        )
        row = {
            "source → target": direction,
            "layer: share": f"{best['layer']}: {style.estimate(best, 'recovered')}",
            "source's answer": f"{before} → {after} of {len(said)}",
        }
        if len(heads):
            best = _best(heads[heads["direction"] == direction])
            row["head in layer: share"] = (
                f"{best['head']} in {best['layer']}: {style.estimate(best, 'recovered')}"
            )
        if len(steered):
            both = steered[steered["direction"] == direction]
            real = both[both["change"] != "random"]
            best = real.loc[real["recovered"].abs().fillna(0).idxmax()]
            random = both[(both["change"] == "random") & (both["layer"] == best["layer"])].iloc[0]
            row[best["change"]] = f"{best['layer']}: {style.estimate(best, 'recovered')}"
            row["random"] = style.estimate(random, "recovered")
        table.append(row)
    return pd.DataFrame(table)


def _findings(layers: pd.DataFrame) -> Iterator[str]:
    for direction, own in layers.groupby("direction", sort=False):
        best = _best(own)
        yield (
            f"{direction}: layer {best['layer']} recovers the most, "
            f"{style.estimate(best, 'recovered')} of a gap of {best['gap']:.1f} logits, over "
            f"{best['pairs']} pairs."
        )


def _overtaking(lens: pd.DataFrame | None) -> Iterator[str]:
    for name, own in [] if lens is None else lens.groupby("run", sort=False):
        leaders = own.loc[own.groupby("layer")["share"].idxmax()]
        last = leaders.iloc[-1]
        others = leaders.loc[leaders["candidate"] != last["candidate"], "layer"]
        since = (
            leaders.loc[leaders["layer"] > others.max(), "layer"]
            if len(others)
            else leaders["layer"]
        )
        yield (
            f"In the lens ({name}), the {last['candidate']} answer leads from layer "
            f"{since.iloc[0]} to layer {last['layer']}, the last one read, where its share is "
            f"{style.estimate(last, 'share')}."
        )


def _curves(rows: pd.DataFrame) -> go.Figure:
    groups = dict(list(rows.groupby("direction", sort=False)))
    figure = panels(list(groups), shared_yaxes="all")
    for index, own in enumerate(groups.values()):
        row, column = place(index)
        for name, each in own.groupby("change", sort=False):
            style.add_curve(figure, each, "recovered", name, _TONES[name], column, row=row)
    figure.update_layout(showlegend=rows["change"].nunique() > 1)
    return figure.update_yaxes(rangemode="tozero").update_yaxes(title_text="share recovered", col=1)


def _lens(lens: pd.DataFrame, note: str) -> Section:
    groups = dict(list(lens.groupby("run", sort=False)))
    figure = panels(list(groups), shared_yaxes="all")
    for index, own in enumerate(groups.values()):
        row, column = place(index)
        for name, each in own.groupby("candidate"):
            style.add_curve(figure, each, "share", name, style.colour(name), column, row=row)
    return Section(
        "lens",
        "Logit lens: which answer leads",
        figure.update_yaxes(range=[0, 1]).update_yaxes(title_text="share", col=1),
        "Each layer's residual goes through the model's own final norm and unembedding, and the "
        "candidates are compared where their tokens part. Early layers are not trained to be read "
        f"so. {note}",
    )


def _outputs(outputs: pd.DataFrame) -> Section:
    changed = outputs[outputs["before"] != outputs["after"]].sort_values("direction", kind="stable")
    columns = ["direction", "layer", "query", "source_answer", "before", "after"]
    return Section(
        "outputs",
        "Outputs before and after copying the strongest layer",
        changed.iloc[style.spaced(len(changed), _SHOWN)][columns],
        f"Evenly spaced among the {len(changed)} of {len(outputs)} outputs that changed. "
        "outputs.csv holds them all.",
    )


MEASURES = {
    "patch": Measure(
        "Copying one layer from source to target",
        "share recovered",
        "0 leaves the target's logit difference as it was, and 1 makes it the source's.",
    ),
    "steering": Measure(
        "Adding a direction",
        "share recovered",
        "A dotted line is a random direction of the same norm.",
    ),
}


def curves(runs: Mapping[str, RunData]) -> Curves:
    """What `compare` overlays."""
    return over_depth(runs, _curves_of)


def _curves_of(run: RunData) -> Curves:
    for direction, own in run.tables["summary"].groupby("direction", sort=False):
        yield curve_rows(own[own["change"] == "patch"], "recovered", "patch", direction)
        if len(rows := own[own["change"].isin(["mean difference", "probe"])]):
            random = own[own["change"] == "random"].set_index("layer")["recovered"]
            yield curve_rows(rows, "recovered", "steering", direction, rows["layer"].map(random))
