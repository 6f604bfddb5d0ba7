"""`compare`: runs of one kind, overlaid."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from interp import registry
from interp.errors import InterpError
from interp.experiments.compare.alignment import alignments
from interp.experiments.compare.differences import cautions, differences, labels
from interp.experiments.compare.settings import CompareSettings
from interp.experiments.knockout.effects import effects_of
from interp.outcome import Outcome, deliver
from interp.report.curves import COLUMNS
from interp.result import Result, data_of, open_run
from interp.runs.data import RunData, library_versions
from interp.runs.folder import check_destination
from interp.settings.base import takes

Tables = Iterator[tuple[str, pd.DataFrame]]


@takes(CompareSettings)
def compare(*runs: Result | str | os.PathLike[str], **options: Any) -> Result:
    """Overlay runs of one kind on relative depth. This needs neither a model nor torch.

    Each run is a result or a run folder. `layer-sim` runs and studies that share their queries
    also get the linear CKA between their layers.
    """
    return Result(run(runs, CompareSettings.of(**options)).data)


def run(runs: Sequence[Any], settings: CompareSettings) -> Outcome:
    opened = _open(runs, settings)
    differing = differences(opened)
    named = dict(zip(settings.labels or labels(differing), opened, strict=True))
    notes = list(cautions(opened, differing))
    pieces = {"summary": [], "runs": [differing.assign(run=list(named))[["run", *differing]]]}
    for name, table in _tables(named, notes.append):
        pieces.setdefault(name, []).append(table)
    pieces["summary"] = pieces["summary"] or [pd.DataFrame(columns=["part", *COLUMNS])]
    for note in notes:
        warnings.warn(note, stacklevel=2)
    notes += [f"{label}: {each}" for label, run in named.items() for each in run.warnings]
    first = opened[0]
    shared = {
        k: v for k, v in first.settings.items() if all(r.settings.get(k) == v for r in opened)
    }
    data = RunData(
        command="compare",
        settings={"compared": first.command, "labels": list(named)} | shared,
        model={"name": ", ".join(dict.fromkeys(run.model["name"] for run in opened))},
        skills=first.skills if all(run.skills == first.skills for run in opened) else {},
        layout=", ".join(dict.fromkeys(run.layout for run in opened)),
        versions=library_versions("numpy"),
        warnings=notes,
        episodes=[],
        tables={name: pd.concat(each, ignore_index=True) for name, each in pieces.items()},
        arrays={},
    )
    return deliver(data, settings)


def _open(given: Sequence[Any], settings: CompareSettings) -> list[RunData]:
    for each in given:
        if not isinstance(each, Result | str | os.PathLike):
            raise InterpError(
                f"Cannot compare a {type(each).__name__}: give results or run folders, each as an "
                "argument of its own."
            )
    if len(given) < 2:
        raise InterpError("Give two runs or more to compare.")
    if settings.labels and not len(given) == len(settings.labels) == len({*settings.labels} - {""}):
        raise InterpError(f"Give {len(given)} different labels, one for each run.")
    if settings.out is not None:
        out = settings.out.resolve()
        for folder in (Path(e).expanduser().resolve() for e in given if not isinstance(e, Result)):
            if folder.is_relative_to(out) or out.is_relative_to(folder):
                raise InterpError(f"Save the comparison apart from {folder}, which it compares.")
        check_destination(settings.out, settings.overwrite)
    runs = [data_of(each if isinstance(each, Result) else open_run(each)) for each in given]
    commands = list(dict.fromkeys(run.command for run in runs))
    if len(commands) > 1:
        hint = " A study's parts are runs too, such as STUDY/probe." * ("study" in commands)
        raise InterpError(f"Compare runs of one kind, not {' and '.join(commands)}.{hint}")
    comparable = [
        name
        for name in registry.EXPERIMENTS
        if name == "study" or hasattr(registry.report_module(name), "curves")
    ]
    if commands[0] not in comparable:
        raise InterpError(f"Cannot compare {commands[0]} runs, only {', '.join(comparable)}.")
    return runs


def _tables(runs: Mapping[str, RunData], warn: Callable[[str], None]) -> Tables:
    command = next(iter(runs.values())).command
    if command != "study":
        yield from _of_part(command, runs, warn)
        return
    for label, run in runs.items():
        yield "answers", _labelled(run.tables["summary"], label)
    for part in dict.fromkeys(part for run in runs.values() for part in run.parts):
        having = {label: run.parts[part] for label, run in runs.items() if part in run.parts}
        if lacking := [label for label in runs if label not in having]:
            warn(f"The part {part} is missing from {' and '.join(lacking)}.")
        # That part has no curve, and a study's answers give each accuracy.
        if part != "accuracy":
            yield from (each for each in _of_part(part, having, warn) if each[0] != "accuracy")


def _of_part(part: str, runs: Mapping[str, RunData], warn: Callable[[str], None]) -> Tables:
    for table in registry.report_module(part).curves(runs):
        yield "summary", table.assign(part=part)[["part", *table]]
    if part == "layer-sim":
        yield from (("cka", table) for table in alignments(runs, warn))
    for label, run in runs.items():
        if part == "knockout":
            fresh = effects_of(run).fresh
            yield "confirmed", _labelled(fresh, label)
        if "accuracy" in run.tables:
            # A probe run on a task scores each design apart, and one on own prompts has only one.
            own = {"design": "own"} if part == "probe" and run.own_prompts else {}
            yield "accuracy", _labelled(run.tables["accuracy"].assign(**own), label)


def _labelled(table: pd.DataFrame, label: str) -> pd.DataFrame:
    return table.assign(run=label)[["run", *table]]
