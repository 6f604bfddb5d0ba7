"""Runs saved with bootstrap intervals, whose tables have no column `unit`."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from interp.experiments.probe.curve_names import Unit
from interp.experiments.probe.evidence import constant
from interp.runs.data import RunData


def is_bootstrapped(run: RunData) -> bool:
    return "unit" not in run.tables["summary"]


def with_wide_intervals(run: RunData) -> RunData:
    """The run with its units named, and any bootstrap intervals about as wide as a new run's.

    Its matched design shuffled single labels. So its unit is the context and not the block, and
    no claim rests on its p-values alone.
    """
    if not is_bootstrapped(run):
        return run
    names = [name for name in ("summary", "heads") if name in run.tables]
    return replace(run, tables=run.tables | {name: _widened(run, name) for name in names})


def _widened(run: RunData, name: str) -> pd.DataFrame:
    designs = run.tables["designs"]
    if run.own_prompts:
        unit = constant(designs, "unit")
    else:
        unit = Unit.CONTEXTS if run.settings["contexts"] > 1 else Unit.QUERIES
    main = designs[designs["role"] == "main"]
    used = [sum(query.fold is not None for query in episode.queries) for episode in run.episodes]
    by_design = main["context_id"].map(pd.Series(used)).groupby(main["design"])

    table = run.tables[name].copy()
    queries = table["design"].map(by_design.sum())
    units = queries if unit == Unit.QUERIES else table["design"].map(by_design.size())
    # For few units, and for the variance that cross-fitting doubles.
    widening = stdtrit(units - 1, 0.975) / ndtri(0.975) * np.sqrt(2 * units / (units - 1))
    unseen = 1 - 0.025 ** (2 / queries)  # A bootstrap has no width at a perfect score.
    for score in ("accuracy", "auc"):
        below = widening * (table[score] - table[f"{score}_low"])
        above = widening * (table[f"{score}_high"] - table[score])
        table[f"{score}_low"] = (table[score] - np.maximum(below, unseen)).clip(0, 1)
        table[f"{score}_high"] = (table[score] + np.maximum(above, unseen)).clip(0, 1)
    return table.assign(unit=str(unit), units=units)
