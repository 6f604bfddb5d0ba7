"""Where an overlay of attention runs could mislead."""

from collections.abc import Iterator, Sequence

import pandas as pd

from interp.report.comparison import Comparison
from interp.report.curves import COUNT_TITLES
from interp.runs.data import RunData


def _cautions(_runs: Sequence[RunData], differing: pd.DataFrame) -> Iterator[str]:
    if any(count in differing for count in COUNT_TITLES):
        yield "The contexts differ in size, and a larger group gets more attention for that alone."


COMPARISON = Comparison(cautions=_cautions)
