"""Accuracy and its differences, with intervals in which the context is the unit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from interp.analysis.intervals import over_contexts


def accuracy(answers: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """The accuracy in each group, from a row per query."""
    groups = answers.groupby([*by, "context_id"], sort=False)["correct"]
    return with_accuracy(groups.agg(accuracy="mean", queries="size").reset_index(), by)


def with_accuracy(units: pd.DataFrame, by: Sequence[str], more: Sequence[str] = ()) -> pd.DataFrame:
    """Means over `units`, which has a context's `accuracy`, `queries` and `more` in each row.

    Contexts that all score alike would give an interval of no width, as at 0 of 40. So it is
    never narrower than the exact binomial interval, which treats the queries as independent.
    """
    table = _means(units, by, more)
    right, wrong = table["accuracy"] * table["queries"], (1 - table["accuracy"]) * table["queries"]
    low = np.nan_to_num(stats.beta.ppf(0.025, right, wrong + 1), nan=0)
    high = np.nan_to_num(stats.beta.ppf(0.975, right + 1, wrong), nan=1)
    return table.assign(
        accuracy_low=np.minimum(table["accuracy_low"], low).clip(0, 1),
        accuracy_high=np.maximum(table["accuracy_high"], high).clip(0, 1),
    )


def with_difference(units: pd.DataFrame, by: Sequence[str], more: Sequence[str]) -> pd.DataFrame:
    """The same for paired differences.

    The interval is at least as wide as the share of queries that could change unseen.
    """
    table = _means(units, by, more)
    unseen = 1 - 0.025 ** (1 / table["queries"])
    return table.assign(
        accuracy_low=np.minimum(table["accuracy_low"], table["accuracy"] - unseen).clip(-1, 1),
        accuracy_high=np.maximum(table["accuracy_high"], table["accuracy"] + unseen).clip(-1, 1),
    )


def _means(units: pd.DataFrame, by: Sequence[str], more: Sequence[str]) -> pd.DataFrame:
    counts = units.groupby(list(by), sort=False)["queries"].agg(contexts="size", queries="sum")
    return counts.reset_index().merge(over_contexts(units, by, ["accuracy", *more]))
