"""Each kind of run as rows of one shape. The numbers are the runs' own, and none is resampled."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd

from interp.dataset.labels import LEARNED_SINK, QUERY, SINK
from interp.experiments.probe.verdicts import curve
from interp.experiments.sweep.analysis import Sweep
from interp.experiments.sweep.settings import COUNT_AXES, TREATMENT_AXES
from interp.runs.data import RunData

COLUMNS = ["run", "measure", "panel", "axis", "x", "layer", "value", "value_low", "value_high"]
COLUMNS += ["baseline"]

Curves = Iterator[pd.DataFrame]


def curves(runs: Mapping[str, RunData]) -> Curves:
    """A table of `COLUMNS` for each curve of these runs, which are of one command."""
    command = next(iter(runs.values())).command
    if command == "sweep":
        yield from _sweeps(runs)
        return
    for label, run in runs.items():
        for rows in _BY_LAYER[command](run):
            depth = (rows["layer"] + 1) / run.model["n_layers"]
            yield rows.assign(run=label, axis="depth", x=depth)[COLUMNS]


def _rows(
    rows: pd.DataFrame, value: str, measure: str, panel: str, baseline: object = np.nan
) -> pd.DataFrame:
    values = {f"value{end}": rows[value + end] for end in ("", "_low", "_high")}
    own = {"measure": measure, "panel": panel, "layer": rows.get("layer", -1)}
    return pd.DataFrame(values | own | {"baseline": baseline})


def _layer_sim(run: RunData) -> Curves:
    for measure, rows in run.tables["summary"].groupby("measure", sort=False):
        yield _rows(rows, "gap", "gap", f"{measure} cosine", rows.get("length_gap", np.nan))


def _attention(run: RunData) -> Curves:
    summary = run.tables["summary"].query("tokens > 0")
    lead = summary["query_kind"].iloc[0]
    for group, rows in summary[summary["query_kind"] == lead].groupby("group", sort=False):
        is_example = group not in (SINK, LEARNED_SINK, QUERY)
        panel = f"{lead} queries to {f'{group} examples' if is_example else group}"
        if is_example:
            yield _rows(rows, "enrichment", "enrichment", panel)
        yield _rows(rows, "mass", "mass", panel)


def _probe(run: RunData) -> Curves:
    summary, target = run.tables["summary"], run.settings["target"]
    for design in summary["design"].unique():
        counts = curve(summary, design, target, "token counts")["accuracy"].iloc[0]
        subject = "composite vs simple" if target == "composite" else "kind"
        rows = curve(summary, design, target)
        yield _rows(rows, "accuracy", "probe", f"{subject}, {design} design", counts)
    for probe in ("skill1", "skill2", "and", "xor"):
        if len(rows := curve(summary, "matched", probe)):
            panel = f"{probe} applies" if probe.startswith("skill") else probe.upper()
            yield _rows(rows, "accuracy", "skills", panel, rows["chance"])


def _knockout(run: RunData) -> Curves:
    rows = run.tables["summary"].query("stage == 'layer scan' and layer >= 0")
    if len(rows):
        yield _rows(rows, "accuracy_change", "knockout", "accuracy")
        yield _rows(rows, "logp_change", "knockout", "the answer's log-probability")


def _patch(run: RunData) -> Curves:
    for direction, own in run.tables["summary"].groupby("direction", sort=False):
        yield _rows(own[own["change"] == "patch"], "recovered", "patch", direction)
        if len(rows := own[own["change"].isin(["mean difference", "probe"])]):
            random = own[own["change"] == "random"].set_index("layer")["recovered"]
            yield _rows(rows, "recovered", "steering", direction, rows["layer"].map(random))


_BY_LAYER: dict[str, Callable[[RunData], Curves]] = {
    "layer-sim": _layer_sim,
    "attention": _attention,
    "probe": _probe,
    "knockout": _knockout,
    "patch": _patch,
}
COMMANDS = (*_BY_LAYER, "sweep", "study")


def _sweeps(runs: Mapping[str, RunData]) -> Curves:
    """A treatment that any run varies gets panels. A run's models get a curve each."""
    sweeps = {name: Sweep(run.tables["results"], run.tables["cells"]) for name, run in runs.items()}
    varied = {axis for sweep in sweeps.values() for axis in sweep.varied}
    panels = [axis for axis in TREATMENT_AXES if axis in varied or axis == "query_kind"]
    for axis in [axis for axis in COUNT_AXES if axis in varied] or ["kc"]:
        for label, sweep in sweeps.items():
            if axis not in sweep.axes:
                continue
            means = sweep.means(["model", *panels, axis]).sort_values(axis, kind="stable")
            for (model, *place), rows in means.groupby(["model", *panels], sort=False):
                named = (
                    f"ablate={v}" if a == "ablate" else v
                    for a, v in zip(panels, place, strict=True)
                )
                own = _rows(rows, "accuracy", "accuracy", f"{', '.join(named)} queries")
                name = f"{label}: {model}" if "model" in sweep.varied else label
                yield own.assign(run=name, axis=axis, x=rows[axis].astype(float))[COLUMNS]
