"""What differs between runs: their labels, and where their numbers do not measure the same."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from interp import registry
from interp.report.page import cell
from interp.runs.data import RunData

# These decide how a run is computed, and not its numbers. The model's facts replace the last two.
_IGNORED = {"device", "device_map", "layout", "trust_remote_code", "preset", "revision", "dtype"}
_UNSET = (None, False, "auto")
"""Options that are newer than a run are absent from it, and it ran as they do by default."""
_BARE = ("model", "task", "prompts", "style", "site", "dtype", "example_order")
_MOST_NAMED = 3


def differences(runs: Sequence[RunData]) -> pd.DataFrame:
    """A row per run, and a column of text for each thing in which they are not all alike."""
    facts = [_facts(run) for run in runs]
    if len({each["model"] for each in facts}) == len(runs):
        for each in facts:
            del each["revision"]  # Another model's is bound to differ.
    table = pd.DataFrame(facts).fillna("–")
    return table.loc[:, table.nunique() > 1]


def _facts(run: RunData) -> dict[str, str]:
    known = {"model": run.model["name"], "task": None, "prompts": None}
    known |= {k: value for k, value in run.settings.items() if k not in (*_IGNORED, "model")}
    known |= {name: run.model.get(name) for name in ("dtype", "revision")}
    return {name: _text(value) for name, value in known.items()}


def _text(value: Any) -> str:
    if any(value is each or (isinstance(value, str) and value == each) for each in _UNSET):
        return "–"
    return repr(value) if isinstance(value, float) else cell(value)


def labels(table: pd.DataFrame) -> list[str]:
    """All the differences if they are few, or else the first that tell the runs apart."""
    names, told = list(table), 1
    if len(names) > _MOST_NAMED:
        names = []
        for name in table:
            if (apart := len(table[[*names, name]].drop_duplicates())) > told:
                names, told = [*names, name], apart
    words = [_words(name, table[name]) for name in names]
    found = [", ".join(each[row] for each in words) for row in range(len(table))]
    return [
        text if text and found.count(text) == 1 else f"{text} run {number}".strip()
        for number, text in enumerate(found, 1)
    ]


def _words(name: str, values: pd.Series) -> list[str]:
    if name in ("model", "task", "prompts", "revision"):
        short = values.map(lambda text: text[:8] if name == "revision" else _last_part(text))
        values = short if short.nunique() == values.nunique() else values
    return [
        f"no {name}" if text == "–" else text if name in _BARE else f"{name}={text}"
        for text in values
    ]


def _last_part(paths: str) -> str:
    return ", ".join(PurePosixPath(p.replace("\\", "/")).name or p for p in paths.split(", "))


def cautions(runs: Sequence[RunData], table: pd.DataFrame) -> Iterator[str]:
    """Where the overlay could mislead. `table` is the runs' `differences`."""
    command = runs[0].command
    for name in registry.command(command).defines_measure:
        if name in table:
            yield (
                f"The runs differ in {name} ({' against '.join(table[name].unique())}), so their "
                "numbers do not measure the same thing."
            )
    if len({run.own_prompts for run in runs}) > 1:
        yield "Some runs are on a task and some on your own prompts, so their kinds may not match."
    if len({tuple(run.skills.items()) for run in runs if run.skills}) > 1:
        yield "The tasks have other skills, so simple1 and simple2 do not mean the same in each."
    styles = {cell(run.settings.get("style")) for run in runs}
    if command != "sweep" and styles & {"cot", "expcot"} and styles - {"cot", "expcot"}:
        yield (
            "Under cot and expcot a chain comes before the answer. The prompt's last token then "
            "predicts the chain, and log-probabilities are given that chain: neither is the same "
            "measure as in the other runs."
        )
    if "dtype" in table:
        yield "The runs differ in dtype, and rounding alone can move these numbers."
    if command in ("attention", "study") and {"k", "k1", "k2", "kc"} & set(table):
        yield "The contexts differ in size, and a larger group gets more attention for that alone."
    if command in ("sweep", "study") and (grids := _averaged_over(runs, table)):
        yield f"The sweeps' points average over other values of {', '.join(grids)}."
    if table.columns.empty:
        same = all(run.episodes == runs[0].episodes for run in runs)
        yield "The runs have the same model and options" + (
            "." if same else ", but not the same prompts."
        )


def _averaged_over(runs: Sequence[RunData], table: pd.DataFrame) -> list[str]:
    """The differing axes that a sweep's curve pools. With one count varied, that is its x axis."""

    def varied(name: str) -> bool:
        values = (run.settings.get(name) for run in runs)
        return any(isinstance(each, list) and len(each) > 1 for each in values)

    counts = [name for name in ("k", "k1", "k2", "kc") if varied(name)]
    pooled = ["task"] * varied("task") + (counts if len(counts) > 1 else [])
    return [name for name in pooled if name in table]
