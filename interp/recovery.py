"""The share of the gap between two runs that a change recovers, over contexts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from interp.skew import ROUNDING, PerGroup, SkewedMeans


def recovered(
    results: pd.DataFrame, by: Sequence[str], prefixes: Sequence[str] = ("",)
) -> pd.DataFrame:
    """The share of the gap between target and source that each change closes.

    Args:
        results: A row per pair and change, with its `context_id`, and what was measured in the
            `source`, in the `target`, and in the target once `changed`.
        by: The columns that name a change.
        prefixes: One for each measure, which its three columns start with.

    Returns:
        A row per change. It counts its `contexts` and `pairs`, and for each measure has `recovered`
        and the mean `gap`, each with `_low` and `_high`. A share of no gap is NaN.
    """
    return _shares(_sums_by_context(results, by, prefixes), by, prefixes)


def confirmed(
    results: pd.DataFrame, by: Sequence[str], prefixes: Sequence[str] = ("",)
) -> pd.DataFrame:
    """The table of `recovered` for fresh pairs, with each change held against its control.

    Args:
        results: As for `recovered`, with the first measure under the `control` too.
        by: As for `recovered`.
        prefixes: As for `recovered`.

    Returns:
        That table, with the share that the `control` recovered, and `clear`: whether the gap is
        clearly positive, and the change clearly moves the target and goes further than its control
        does, after correcting for the number of rows.
    """
    sums = _sums_by_context(results, by, prefixes)
    table = _shares(sums, by, prefixes)
    past_control = sums["moved"] - sums["control"]
    moves = SkewedMeans.of(sums["moved"].groupby(sums["row"])).sign(len(table))
    beyond = SkewedMeans.of(past_control.groupby(sums["row"])).sign(len(table))
    return table.assign(clear=(moves != 0) & (beyond == moves) & (table["gap_low"] > ROUNDING))


def has_gap(row: pd.Series, prefix: str = "") -> bool:
    """Whether the gap is clearly positive, or in one context positive, as a share needs."""
    return np.fmin(row[f"{prefix}gap"], row[f"{prefix}gap_low"]) > ROUNDING


def _sums_by_context(
    results: pd.DataFrame, by: Sequence[str], prefixes: Sequence[str]
) -> pd.DataFrame:
    differences = {}
    for prefix in prefixes:
        target = results[f"{prefix}target"]
        differences[f"{prefix}moved"] = results[f"{prefix}changed"] - target
        differences[f"{prefix}gap"] = results[f"{prefix}source"] - target
    if "control" in results:
        differences["control"] = results["control"] - results["target"]
    groups = results.assign(**differences).groupby([*by, "context_id"], sort=False)
    sums = groups[list(differences)].sum(min_count=1).assign(pairs=groups.size()).reset_index()
    return sums.assign(row=sums.groupby(list(by), sort=False).ngroup())


def _shares(sums: pd.DataFrame, by: Sequence[str], prefixes: Sequence[str]) -> pd.DataFrame:
    pairs = sums["pairs"].groupby(sums["row"])
    columns = {"contexts": pairs.size().to_numpy(), "pairs": pairs.sum().to_numpy()}
    for prefix in prefixes:
        columns |= _ratio(sums, f"{prefix}moved", f"{prefix}gap", f"{prefix}recovered")
        columns |= _ratio(sums, f"{prefix}gap", "pairs", f"{prefix}gap")
    if "control" in sums:
        columns |= _ratio(sums, "control", "gap", "control")
    changes = sums.drop_duplicates("row", ignore_index=True)[list(by)]
    return changes.join(pd.DataFrame(columns))


def _ratio(sums: pd.DataFrame, top: str, bottom: str, name: str) -> dict[str, PerGroup]:
    """Each row's mean `top` over its mean `bottom`, with an interval by the delta method."""
    row = sums["row"].to_numpy()
    mean_top, mean_bottom, pairs = (
        np.bincount(row, sums[column]) / np.bincount(row) for column in (top, bottom, "pairs")
    )
    mean_bottom[np.abs(mean_bottom) <= ROUNDING * pairs] = np.nan
    ratio = mean_top / mean_bottom
    linearised = (sums[top] - ratio[row] * sums[bottom]) / mean_bottom[row]
    below, above = SkewedMeans.of(linearised.groupby(row)).interval()
    return {name: ratio, f"{name}_low": ratio + below, f"{name}_high": ratio + above}
