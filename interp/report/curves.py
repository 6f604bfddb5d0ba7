"""The one shape in which every experiment hands its curves to `compare`.

The numbers are the runs' own, and none is resampled.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from interp.runs.data import RunData

COLUMNS = [
    *("run", "measure", "panel", "axis", "x", "layer"),
    *("value", "value_low", "value_high", "baseline"),
]
COUNT_TITLES = {
    "k": "examples of each simple task (k)",
    "k1": "examples of skill 1 (k1)",
    "k2": "examples of skill 2 (k2)",
    "kc": "composite examples (kc)",
}
"""The axes that a curve can have besides depth."""

Curves = Iterator[pd.DataFrame]


@dataclass(frozen=True)
class Measure:
    """How `compare` draws the curves of one measure."""

    title: str
    unit: str
    reading: str
    one_scale: bool = True
    """Whether all its panels are in the same unit."""
    from_zero: bool = True


def curve_rows(
    rows: pd.DataFrame, value: str, measure: str, panel: str, baseline: object = np.nan
) -> pd.DataFrame:
    """The column `value` of `rows`, with its interval, as one curve in a panel of `measure`."""
    return pd.DataFrame(
        {
            "value": rows[value],
            "value_low": rows[f"{value}_low"],
            "value_high": rows[f"{value}_high"],
            "measure": measure,
            "panel": panel,
            "layer": rows.get("layer", -1),
            "baseline": baseline,
        }
    )


def over_depth(runs: Mapping[str, RunData], curves_of: Callable[[RunData], Curves]) -> Curves:
    """Each run's curves over its layers, on the relative depth that all models share."""
    for label, run in runs.items():
        for rows in curves_of(run):
            depth = (rows["layer"] + 1) / run.model["n_layers"]
            yield rows.assign(run=label, axis="depth", x=depth)[COLUMNS]
