"""Words for what an interval does and does not show."""

import pandas as pd

ONE_CONTEXT = "One context cannot tell."


def side(row: pd.Series, value: str, middle: float, below: str, above: str, unclear: str) -> str:
    """The words for the side of `middle` on which the whole interval of `value` lies."""
    low, high = row[f"{value}_low"], row[f"{value}_high"]
    if pd.isna(low):
        return ONE_CONTEXT
    if high < middle:
        return below
    if low > middle:
        return above
    return unclear
