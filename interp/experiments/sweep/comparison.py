"""Where an overlay of sweeps could mislead."""

from collections.abc import Iterator, Sequence

import pandas as pd

from interp.report.comparison import Comparison
from interp.report.curves import COUNT_TITLES
from interp.runs.data import RunData


def _cautions(runs: Sequence[RunData], differing: pd.DataFrame) -> Iterator[str]:
    axes = [axis for axis in _pooled_axes(runs) if axis in differing]
    if axes:
        yield f"The sweeps' points average over other values of {', '.join(axes)}."


def _pooled_axes(runs: Sequence[RunData]) -> list[str]:
    """The axes that a curve averages over. Where only one count varies, that is its x axis."""
    pooled = []
    if _is_varied("task", runs):
        pooled.append("task")
    counts = [count for count in COUNT_TITLES if _is_varied(count, runs)]
    if len(counts) > 1:
        pooled += counts
    return pooled


def _is_varied(axis: str, runs: Sequence[RunData]) -> bool:
    chosen = (run.settings.get(axis) for run in runs)
    return any(isinstance(values, list) and len(values) > 1 for values in chosen)


COMPARISON = Comparison(cautions=_cautions, keeps_styles_apart=True)
