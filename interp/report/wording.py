"""Words for what an interval does and does not show."""

import pandas as pd

ONE_CONTEXT = "One context cannot tell."


def side(row: pd.Series, value: str, middle: float, below: str, above: str, unclear: str) -> str:
    """Choose words by the side of `middle` on which a whole interval lies.

    Args:
        row: Has the interval, as `<value>_low` and `<value>_high`.
        value: The name of what was measured.
        middle: What no effect would give.
        below: The words for an interval wholly below that.
        above: Those for one wholly above it.
        unclear: Those for one that holds it.

    Returns:
        One of the three, or `ONE_CONTEXT` if there is no interval.
    """
    low, high = row[f"{value}_low"], row[f"{value}_high"]
    if pd.isna(low):
        return ONE_CONTEXT
    if high < middle:
        return below
    if low > middle:
        return above
    return unclear
