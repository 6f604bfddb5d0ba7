"""`repair`: mending a model's errors with two numbers per head, and no word of a query's kind."""

from typing import Any

import numpy as np
import pandas as pd

from interp.dataset.catalogue import read_files
from interp.errors import InterpError
from interp.experiments.repair.analysis import effects_by_kind
from interp.experiments.repair.fitting import fit
from interp.experiments.repair.names import SAME_TASK
from interp.experiments.repair.prompts import prompts_of
from interp.experiments.repair.settings import RepairSettings
from interp.experiments.repair.trials import Trials, layer_to_block
from interp.experiments.setup import Setup
from interp.model.interventions import Repair
from interp.model.runner import Runner
from interp.outcome import Outcome
from interp.result import Result
from interp.settings.base import takes
from interp.settings.model import DEFAULT_MODEL


@takes(RepairSettings)
def repair(model: Any = DEFAULT_MODEL, **options: Any) -> Result:
    """Fit each head's sharpness and gain on queries of all kinds, and test that on fresh ones.

    Args:
        model: One from `interp.load`, or anything that `interp.load` takes. Its weights stay.
        options: The flags of `interp-run repair`, with underscores for hyphens.

    Returns:
        A result whose `summary` has the paired changes for each `test`, `kind` and `condition`.
        Its `interventions` apply the repair in `score` and `capture`, and its arrays `sharpness`
        and `gain` are [layer, head].
    """
    settings = read_files(RepairSettings.of(**options))
    return Result(run(model, settings).data)


def run(model: Any, settings: RepairSettings) -> Outcome:
    prompts = prompts_of(settings)
    if not all(episode.spans for episode in prompts.episodes[: prompts.tests[SAME_TASK].stop]):
        raise InterpError("A repair is held against blocking examples, so the context needs some.")
    setup = Setup(model, settings, prompts.episodes)
    setup.runner.check_answers()
    for warning in prompts.warnings:
        setup.warn(warning)
    training, choosing = (
        setup.runner.select(part) for part in (prompts.training, prompts.choosing)
    )

    ones = np.ones((len(setup.layers), setup.model.info.architecture.n_heads), dtype=np.float32)
    weights = setup.model.backend.weights_sample
    unchanged = Repair(setup.layers, ones, ones, setup.model.name, weights)
    candidates = [fit(training, unchanged, penalty, settings) for penalty in settings.penalties]
    training.drop_contexts()
    penalties = _on_own_contexts(choosing, candidates).assign(penalty=settings.penalties)
    best = int(penalties["logp_answer"].argmax())
    chosen = candidates[best]

    trials, rows = Trials(setup.model, settings, chosen, layer_to_block(choosing, setup.layers)), []
    for test, contexts in prompts.tests.items():
        is_main = test == SAME_TASK
        for batch in setup.runner.select(contexts).batches(f"Test: {test}", find_sinks=is_main):
            rows += [{"test": test} | row for row in trials.with_and_without(batch)]
            if is_main:
                rows += [{"test": test} | row for row in trials.controls(batch)]

    results = pd.DataFrame(rows)
    tables = {
        "summary": effects_by_kind(results),
        "penalties": penalties.assign(chosen=penalties.index == best),
        "results": results,
    }
    arrays = {"sharpness": chosen.sharpness, "gain": chosen.gain, "weights_sample": weights}
    return setup.finish("repair", tables, arrays)


def _on_own_contexts(runner: Runner, candidates: list[Repair]) -> pd.DataFrame:
    """A row per candidate, with its forced accuracy and log-probability over all kinds."""
    rows = []
    for batch in runner.batches("Choosing the penalty"):
        for number, candidate in enumerate(candidates):
            rows += [row | {"candidate": number} for row in batch.force_once([candidate])]
    groups = pd.DataFrame(rows).groupby("candidate")
    table = groups.agg(accuracy=("correct", "mean"), logp_answer=("logp_answer", "mean"))
    changed = np.array([[each.sharpness != 1, each.gain != 1] for each in candidates])
    return table.reset_index(drop=True).assign(
        numbers_changed=changed.sum(axis=(1, 2, 3)),
        heads_changed=changed.any(axis=1).sum(axis=(1, 2)),
    )
