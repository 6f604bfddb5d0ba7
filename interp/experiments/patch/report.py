"""The report of `patch`."""

from collections.abc import Iterator, Mapping

import pandas as pd
import plotly.graph_objects as go

from interp.experiments.patch.changes import Change
from interp.report import style
from interp.report.curves import Curves, Measure, curve_rows, over_depth
from interp.report.panels import head_maps, panels, place
from interp.report.prompt import prompt_section
from interp.report.sections import Report, Section
from interp.runs.data import RunData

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

_LEARNED_DIRECTIONS = [Change.MEAN_DIFFERENCE, Change.PROBE]
_COLOURS = {
    Change.PATCH: style.INK,
    Change.MEAN_DIFFERENCE: style.ORANGE,
    Change.PROBE: style.ORANGE,
    Change.RANDOM: style.GREY,
}
_MOST_OUTPUTS = 16


def draw(run: RunData) -> Report:
    summary = run.tables["summary"]
    layers = summary[summary["change"] == Change.PATCH]
    heads = summary[summary["change"] == Change.PATCH_HEAD]
    steered = summary[summary["change"].isin([*_LEARNED_DIRECTIONS, Change.RANDOM])]
    note = style.interval_note(summary["contexts"].min(), run.own_prompts)

    digest = _digest(layers, heads, steered, run.tables["outputs"])
    findings = list(_layer_findings(layers))
    sections = [_digest_section(digest), _layers_section(run, layers, note)]
    if not heads.empty:
        sections.append(_heads_section(heads))
    if not steered.empty:
        sections.append(_steering_section(run, steered, note))
    if "lens" in run.tables:
        sections.append(_lens_section(run.tables["lens"], note))
        findings += _lens_findings(run.tables["lens"])
    sections += [_outputs_section(run.tables["outputs"]), prompt_section(run.episodes[0])]
    return Report("Which activations carry the difference?", findings, digest, sections)


def curves(runs: Mapping[str, RunData]) -> Curves:
    """What `compare` overlays."""
    return over_depth(runs, _curves_of)


def _curves_of(run: RunData) -> Curves:
    for direction, rows in run.tables["summary"].groupby("direction", sort=False):
        yield curve_rows(rows[rows["change"] == Change.PATCH], "recovered", "patch", direction)
        learned = rows[rows["change"].isin(_LEARNED_DIRECTIONS)]
        if not learned.empty:
            random = rows[rows["change"] == Change.RANDOM].set_index("layer")["recovered"]
            baseline = learned["layer"].map(random)
            yield curve_rows(learned, "recovered", "steering", direction, baseline)


def _layer_findings(layers: pd.DataFrame) -> Iterator[str]:
    for direction, rows in layers.groupby("direction", sort=False):
        best = _strongest(rows)
        yield (
            f"{direction}: layer {best['layer']} recovers the most, "
            f"{style.estimate(best, 'recovered')} of a gap of {best['gap']:.1f} logits, over "
            f"{best['pairs']} pairs."
        )


def _lens_findings(lens: pd.DataFrame) -> Iterator[str]:
    """For each run, the answer that leads in the last layer, and since when it has."""
    for name, rows in lens.groupby("run", sort=False):
        leaders = rows.loc[rows.groupby("layer")["share"].idxmax()]
        last = leaders.loc[leaders["layer"].idxmax()]
        led_by_others = leaders.loc[leaders["candidate"] != last["candidate"], "layer"]
        unbroken_lead = leaders["layer"]
        if not led_by_others.empty:
            unbroken_lead = unbroken_lead[unbroken_lead > led_by_others.max()]
        yield (
            f"In the lens ({name}), the {last['candidate']} answer leads from layer "
            f"{unbroken_lead.min()} to layer {last['layer']}, the last one read, where its share "
            f"is {style.estimate(last, 'share')}."
        )


def _strongest(rows: pd.DataFrame, either_sign: bool = False) -> pd.Series:
    """The row that recovers the most. A tie goes to the earliest layer, then the lowest head."""
    recovered = rows.sort_values(["layer", "head"])["recovered"].fillna(0)
    if either_sign:
        recovered = recovered.abs()
    return rows.loc[recovered.idxmax()]


def _digest(
    layers: pd.DataFrame, heads: pd.DataFrame, steered: pd.DataFrame, outputs: pd.DataFrame
) -> pd.DataFrame:
    """A row per direction, with its strongest layer, head and added direction."""
    table = []
    for direction, rows in layers.groupby("direction", sort=False):
        row = {
            "source → target": direction,
            "layer: share": _layer_and_share(_strongest(rows)),
            "source's answer": _source_answers(outputs[outputs["direction"] == direction]),
        }
        if not heads.empty:
            best = _strongest(heads[heads["direction"] == direction])
            row["head in layer: share"] = f"{best['head']} in {_layer_and_share(best)}"
        if not steered.empty:
            row |= _steering_cells(steered[steered["direction"] == direction])
        table.append(row)
    return pd.DataFrame(table)


def _layer_and_share(row: pd.Series) -> str:
    return f"{row['layer']}: {style.estimate(row, 'recovered')}"


def _source_answers(outputs: pd.DataFrame) -> str:
    """How many outputs are the source's answer, before and after copying."""
    before = (outputs["before"] == outputs["source_answer"]).sum()
    after = (outputs["after"] == outputs["source_answer"]).sum()
    return f"{before} → {after} of {len(outputs)}"


def _steering_cells(steered: pd.DataFrame) -> dict[str, str]:
    """The learned direction where it does most, and the random one in the same layer."""
    is_random = steered["change"] == Change.RANDOM
    best = _strongest(steered[~is_random], either_sign=True)
    control = steered[is_random].set_index("layer").loc[best["layer"]]
    return {
        best["change"]: _layer_and_share(best),
        control["change"]: style.estimate(control, "recovered"),
    }


def _digest_section(digest: pd.DataFrame) -> Section:
    return Section(
        "best",
        "The strongest in each direction",
        digest,
        "The share of the difference recovered, and how many outputs are the source's answer "
        "before and after copying that layer. Each is the best of many on these same prompts: "
        "test it again with another seed.",
    )


def _layers_section(run: RunData, layers: pd.DataFrame, note: str) -> Section:
    where = "the last prompt token"
    if run.settings["at_difference"]:
        where += " and where the answers part"
    return Section(
        "layers",
        f"Copying {run.settings['site']} from source to target",
        _recovery_figure(layers),
        f"Each panel is source → target. One layer is copied, at {where}. At the first token "
        "where the two answers differ, 0 leaves the target's logit difference as it was, and 1 "
        f"makes it the source's. {note}",
    )


def _heads_section(heads: pd.DataFrame) -> Section:
    maps = {
        direction: style.head_map(rows, "recovered", 0)
        for direction, rows in heads.groupby("direction", sort=False)
    }
    return Section(
        "heads",
        "One head at a time",
        head_maps(maps, shared=True),
        "The share recovered by one head's z, in the strongest layers.",
    )


def _steering_section(run: RunData, steered: pd.DataFrame, note: str) -> Section:
    settings = run.settings
    along = " Only its part that the probe reads is added." if settings["probe"] else ""
    return Section(
        "steering",
        f"Adding a direction to {settings['site']}, at strength {settings['strength']:g}",
        _recovery_figure(steered),
        "The direction is the mean of source less target in the other contexts, at the "
        f"last prompt token.{along} The model uses it where it does more than a random "
        f"direction of the same norm. {note}",
    )


def _lens_section(lens: pd.DataFrame, note: str) -> Section:
    return Section(
        "lens",
        "Logit lens: which answer leads",
        _lens_figure(lens),
        "Each layer's residual goes through the model's own final norm and unembedding, and the "
        "candidates are compared where their tokens part. Early layers are not trained to be read "
        f"so. {note}",
    )


def _outputs_section(outputs: pd.DataFrame) -> Section:
    changed = outputs[outputs["before"] != outputs["after"]].sort_values("direction", kind="stable")
    columns = ["direction", "layer", "query", "source_answer", "before", "after"]
    return Section(
        "outputs",
        "Outputs before and after copying the strongest layer",
        changed.iloc[style.spaced(len(changed), _MOST_OUTPUTS)][columns],
        f"Evenly spaced among the {len(changed)} of {len(outputs)} outputs that changed. "
        "outputs.csv holds them all.",
    )


def _recovery_figure(rows: pd.DataFrame) -> go.Figure:
    """A panel for each direction, with a curve for each change."""
    figure = panels(rows["direction"].unique().tolist(), shared_yaxes="all")
    for index, (_, panel) in enumerate(rows.groupby("direction", sort=False)):
        row, column = place(index)
        for change, curve in panel.groupby("change", sort=False):
            style.add_curve(figure, curve, "recovered", change, _COLOURS[change], column, row=row)
    figure.update_layout(showlegend=rows["change"].nunique() > 1)
    return figure.update_yaxes(rangemode="tozero").update_yaxes(title_text="share recovered", col=1)


def _lens_figure(lens: pd.DataFrame) -> go.Figure:
    """A panel for each run, with a curve for each candidate answer."""
    figure = panels(lens["run"].unique().tolist(), shared_yaxes="all")
    for index, (_, panel) in enumerate(lens.groupby("run", sort=False)):
        row, column = place(index)
        for candidate, curve in panel.groupby("candidate"):
            colour = style.colour(candidate)
            style.add_curve(figure, curve, "share", candidate, colour, column, row=row)
    return figure.update_yaxes(range=[0, 1]).update_yaxes(title_text="share", col=1)
