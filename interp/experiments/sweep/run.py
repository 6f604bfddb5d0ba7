"""`sweep`: the model's accuracy over a grid of prompts."""

import math
import os
import uuid
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from interp.dataset.episode import Episode
from interp.errors import InterpError
from interp.experiments.sweep import grid, worker
from interp.experiments.sweep.analysis import Sweep
from interp.experiments.sweep.executors import Pool, open_pool
from interp.experiments.sweep.settings import SweepSettings
from interp.model.hooked import HookedModel
from interp.model.loading import prepare
from interp.model.text.tokens import tokenise
from interp.outcome import Outcome
from interp.progress import announce, progress
from interp.result import Result
from interp.runs.data import RunData, library_versions
from interp.runs.folder import check_destination, read_run
from interp.runs.store import Rows, Store
from interp.settings.base import takes
from interp.settings.model import EngineSettings, LoadSettings

Models = dict[str, str | HookedModel]


@takes(SweepSettings)
def sweep(model: Any = None, **options: Any) -> Result:
    """Score greedy answers over a grid. Each axis takes one value or a list.

    `model` is one or a list of names, folders and results of `interp.load`. Finished cells are
    kept on disk when `out` or `cells` is given, and are never computed twice. A cell that fails
    is listed in `tables["cells"]` and in the warnings, and the others finish.
    """
    if model is None or isinstance(model, str):
        settings = SweepSettings.of(**options, **({} if model is None else {"model": model}))
        return Result(run(settings.model, settings).data)
    models = _by_name(model)
    return Result(_sweep(models, SweepSettings.of(**options, model=list(models))).data)


def run(model: Any, settings: SweepSettings) -> Outcome:
    models = _by_name(model)
    return _sweep(models, settings.model_copy(update={"model": tuple(models)}))


def _sweep(models: Models, settings: SweepSettings) -> Outcome:
    if (settings.workers or settings.scheduler) and not all(
        isinstance(m, str) for m in models.values()
    ):
        raise InterpError("Workers load the model themselves: give its name or its folder.")
    settings = _with_framing(settings, models)
    cells = grid.cells(settings)
    if settings.dry_run:
        return _plan(settings, models, cells)
    episodes = [list(cell.episodes()) for cell in progress(cells, label="Prompts", unit="cell")]
    prints = [cell.fingerprint(own) for cell, own in zip(cells, episodes, strict=True)]
    engine = settings.part(EngineSettings)
    jobs = {name: worker.Job(each, engine, uuid.uuid4().hex) for name, each in models.items()}

    with open_pool(settings) as pool:
        identities = {name: _identify(pool, job) for name, job in jobs.items()}
        table = pd.DataFrame(
            {"model": name, **cell.place, "key": grid.digest(identities[name], fingerprint)}
            for name in models
            for cell, fingerprint in zip(cells, prints, strict=True)
        )
        _check_out(settings, set(table["key"]))
        store = _store(settings, models)
        outcomes = [
            outcome
            for name, keys in table.groupby("model", sort=False)["key"]
            for outcome in _compute(
                pool, store, name, jobs[name], identities[name], list(keys), episodes
            )
        ]

    table["error"] = [each.message if isinstance(each, worker.Failure) else "" for each in outcomes]
    notes = [f"{name}: {each['fallback']}" for name, each in identities.items() if each["fallback"]]
    if len(failed := table[table["error"] != ""]) == len(table):
        raise InterpError(f"Every cell failed. The first: {failed['error'].iloc[0]}")
    if len(failed):
        notes.append(
            f"{len(failed)} of {len(table)} cells failed. The first: {failed['error'].iloc[0]}"
        )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    tables = _tables(table, outcomes, len(episodes[0]), len(cells))
    flat = [episode for own in episodes for episode in own]
    result = _result("sweep", settings, identities, notes, flat, tables)
    if settings.out is not None:
        finished = set(table.loc[table["error"] == "", "key"])
        overwrite = _check_out(settings, finished)
        result.save(settings.out, overwrite, settings.figures)
    return result


def _by_name(model: Any) -> Models:
    given = [
        os.fspath(each) if isinstance(each, str | os.PathLike) else prepare(each, LoadSettings.of())
        for each in (model if isinstance(model, list | tuple) else [model])
    ]
    names = [each if isinstance(each, str) else each.name for each in given]
    # Two loaded models can have one name, such as a model and an edited copy.
    names = [f"{name} #{n}" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
    return dict(zip(names, given, strict=True))


def _with_framing(settings: SweepSettings, models: Models) -> SweepSettings:
    frames = [None if isinstance(each, str) else each._frame.options for each in models.values()]
    if frames[0] and all(each == frames[0] for each in frames):
        # For the record: loaded models keep their own framing, so it does not count as given.
        chosen = settings.model_fields_set
        kept = {name: value for name, value in frames[0].items() if name not in chosen}
        settings = SweepSettings.model_construct(chosen, **dict(settings) | kept)
    return settings


def _identify(pool: Pool, job: worker.Job) -> worker.Identity:
    ((_, identity),) = pool(worker.identify, {0: (job,)})
    if isinstance(identity, worker.Failure):
        raise InterpError(f"Cannot open {job.model}. {identity.message}")
    return identity


def _check_out(settings: SweepSettings, keys: set[str]) -> bool:
    """Whether to overwrite. An earlier sweep may go if this one holds all its finished cells."""
    if settings.out is None:
        return False
    overwrite = settings.overwrite
    if not overwrite and (settings.out / "cells.csv").is_file():
        earlier = read_run(settings.out).tables["cells"]
        overwrite = set(earlier.loc[earlier["error"] == "", "key"]) <= keys
    check_destination(settings.out, overwrite)
    return overwrite


def _store(settings: SweepSettings, models: Models) -> Store:
    out = settings.out and settings.out.resolve()
    folder: Path | None = settings.cells or (out and out.with_name("sweep-cells"))
    if folder and out and folder.resolve().is_relative_to(out):
        raise InterpError("The cells are kept outside the run folder: choose another out or cells.")
    if folder and any(isinstance(m, HookedModel) and m._has_users_hooks for m in models.values()):
        raise InterpError(
            "Stored cells cannot tell one set of hooks from another. For a model with your own "
            "hooks, leave out `out` and `cells`, and save the result afterwards."
        )
    return Store(folder)


def _compute(
    pool: Pool,
    store: Store,
    name: str,
    job: worker.Job,
    identity: worker.Identity,
    keys: list[str],
    episodes: list[list[Episode]],
) -> list[Rows | worker.Failure]:
    """One model's cells. Models go one after another, so that a worker loads each once."""
    outcomes: list[Any] = [store.get(key) for key in keys]
    calls = {n: (job, identity, episodes[n]) for n, rows in enumerate(outcomes) if rows is None}
    announce(f"{name}: {len(keys) - len(calls)} cells are stored, {len(calls)} to compute.")
    finished = pool(worker.run_cell, calls)
    for number, outcome in progress(finished, label="Cells", unit="cell", total=len(calls)):
        if not isinstance(outcome, worker.Failure):
            store.put(keys[number], outcome)
        outcomes[number] = outcome
    return outcomes


def _tables(
    cells: pd.DataFrame, outcomes: list[Rows | worker.Failure], contexts: int, per_model: int
) -> dict[str, pd.DataFrame]:
    places = cells.drop(columns=["key", "error"]).to_dict("records")
    results = pd.DataFrame(
        # `context` counts within the cell, and `context_id` within the run's episodes.
        {**place, "context": row["context_id"], **row}
        | {"context_id": number % per_model * contexts + row["context_id"]}
        for number, (place, rows) in enumerate(zip(places, outcomes, strict=True))
        if not isinstance(rows, worker.Failure)
        for row in rows
    ).drop(columns="kind")
    found = Sweep(results, cells)
    return {
        "summary": found.means(found.axes, aligned=False),
        "differences": found.differences(),
        "results": results,
        "cells": cells,
    }


def _plan(settings: SweepSettings, models: Models, cells: list[grid.Cell]) -> Outcome:
    """Count tokens on each cell's first context, with no weights loaded."""
    firsts = [next(cell.episodes()) for cell in progress(cells, label="Prompts", unit="cell")]
    contexts = math.ceil(settings.queries / settings.queries_per_context)
    queries, rows = settings.queries, []
    for name, each in models.items():
        model = prepare(each, settings.part(LoadSettings))
        tokens = [tokenise(model.tokenizer, episode, model._frame) for episode in firsts]
        shared = sum(len(own.prefix) for own in tokens)
        asked = sum(sum(map(len, own.suffixes)) / len(own.suffixes) for own in tokens)
        rows.append(
            {
                "model": name,
                "cells": len(cells),
                "prompts": len(cells) * settings.queries,
                "contexts": len(firsts) * contexts,
                "prompt tokens": round((shared + asked) * queries),
                "tokens to run": round(shared * contexts + asked * queries),
                "longest prompt": max(own.longest for own in tokens),
            }
        )
    return _result("sweep-plan", settings, {}, [], [], {"summary": pd.DataFrame(rows)})


def _result(
    command: str,
    settings: SweepSettings,
    identities: dict[str, worker.Identity],
    notes: list[str],
    episodes: list[Episode],
    tables: dict[str, pd.DataFrame],
) -> Outcome:
    def listed(fact: str) -> str:
        return ", ".join(each.get(fact) or "none" for each in identities.values())

    facts = {"revision": listed("weights"), "dtype": listed("dtype"), "device": listed("device")}
    for fact in ("added_first", "chat_template"):
        if any(each.get(fact) for each in identities.values()):
            facts[fact] = listed(fact)
    return Outcome(
        RunData(
            command=command,
            settings=settings.model_dump(mode="json"),
            model={"name": ", ".join(settings.model), **facts},
            skills={},
            layout=listed("layout"),
            versions=library_versions(),
            warnings=notes,
            episodes=episodes,
            tables=tables,
            arrays={},
        )
    )
