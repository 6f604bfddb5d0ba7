"""Means, ratios and accuracies, with intervals in which the context is the unit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats


def over_contexts(
    table: pd.DataFrame, by: Sequence[str], values: Sequence[str], skip_missing: bool = False
) -> pd.DataFrame:
    """Each value's mean over contexts, with a 95% interval as `<value>_low` and `<value>_high`.

    `table` has one row per context in each group. Queries that share a context are not
    independent, so the context is the unit. The interval is Student's t, because a bootstrap of
    the few contexts that a run usually has is far too narrow. With one context it is NaN.
    A missing value makes its mean NaN, unless `skip_missing` leaves that context out.
    """
    groups = table.groupby(list(by), sort=False)
    columns: dict[str, pd.Series] = {}
    for value in values:
        own, count = groups[value], groups[value].count()
        mean, spread = own.mean(skipna=skip_missing), own.std(skipna=skip_missing)
        half = stats.t.ppf(0.975, count - 1) * spread / np.sqrt(count)
        columns |= {value: mean, f"{value}_low": mean - half, f"{value}_high": mean + half}
    return pd.DataFrame(columns).reset_index()


def ratio_of_means(top: pd.Series, bottom: pd.Series) -> pd.Series:
    """`ratio` with its interval over contexts, by the delta method.

    Not the mean of each context's ratio, which exceeds 1 even where the two means are equal.
    """
    ratio = top.mean() / bottom.mean()
    linear = (top.to_numpy() - ratio * bottom.to_numpy()) / bottom.mean()
    half = stats.t.ppf(0.975, len(top) - 1) * pd.Series(linear).sem(skipna=False)
    return pd.Series({"ratio": ratio, "ratio_low": ratio - half, "ratio_high": ratio + half})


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
