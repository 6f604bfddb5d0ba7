"""Means over contexts, with intervals."""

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
