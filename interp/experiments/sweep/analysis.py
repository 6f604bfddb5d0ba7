"""From a sweep's row per prompt to means over its grid.

The unit is one context of one seed. Conditions share each unit's queries, and their examples are
nested, so a difference is taken within the unit.
"""

from collections.abc import Sequence

import pandas as pd

from interp.experiments.sweep.settings import AXES
from interp.stats import with_accuracy, with_difference

_CHAINED = ("cot", "expcot")
_UNIT = ["seed", "context"]
_KEPT_APART = ("task", "query_kind")  # Their values ask different queries, so none is paired.


class Sweep:
    def __init__(self, results: pd.DataFrame, cells: pd.DataFrame) -> None:
        self.axes = [axis for axis in AXES[:-1] if axis in cells]
        self.levels = {axis: cells[axis].unique().tolist() for axis in self.axes}
        self.varied = [axis for axis in self.axes if len(self.levels[axis]) > 1]
        shares = pd.get_dummies(results["class"], prefix="share", dtype=float)
        marks = results.filter(regex=r"^(logp_answer|chain_written|step\d+_correct|cut_off)$")
        values = pd.concat([results["correct"].rename("accuracy"), shares, marks], axis=1)
        self.extras = [*shares, *marks.columns.drop("logp_answer")]
        groups = values.astype(float).groupby([results[k] for k in self.axes + _UNIT], sort=False)
        self._units = groups.mean().assign(queries=groups.size()).reset_index()

    def means(self, by: Sequence[str], aligned: bool = True) -> pd.DataFrame:
        """Accuracy and more for each value of the axes `by`, with the other axes averaged.

        `aligned` rows all rest on the same units, even where failed cells left gaps.
        """
        units = self._pooled(by)
        if aligned:
            rows = units.groupby(list(by)).ngroups
            units = units[units.groupby(_UNIT)["queries"].transform("size") == rows]
        extras = units.groupby(list(by), sort=False)[self.extras].mean().reset_index()
        return with_accuracy(units, by, ["logp_answer"]).merge(extras)

    def changes(self, axis: str, by: Sequence[str]) -> pd.DataFrame:
        """The paired difference of each value of `axis` from its first. `by` includes `axis`."""
        units, values = self._pooled(by), ["accuracy", "logp_answer"]
        keys = [name for name in (*by, *_UNIT) if name != axis]
        first = units[axis] == self.levels[axis][0]
        pairs = units[~first].merge(units.loc[first, keys + values], on=keys, suffixes=("", "_0"))
        for value in values:
            pairs[value] -= pairs[f"{value}_0"]
        if axis == "style":  # Log-probabilities given a chain do not compare with any others.
            chained = pairs[axis].isin(_CHAINED) | (self.levels[axis][0] in _CHAINED)
            pairs["logp_answer"] = pairs["logp_answer"].mask(chained)
        return with_difference(pairs, by, ["logp_answer"])

    def differences(self) -> pd.DataFrame:
        """Every change along one axis with all the others held fixed."""
        tables = [
            self.changes(axis, self.axes).assign(axis=axis, baseline=str(self.levels[axis][0]))
            for axis in self.varied
            if axis not in _KEPT_APART
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["axis"])

    def _pooled(self, by: Sequence[str]) -> pd.DataFrame:
        """A row per unit. One that lacks a failed cell is dropped: its mean would be biased."""
        groups = self._units.groupby([*by, *_UNIT], sort=False)
        pooled = groups[["accuracy", "logp_answer", *self.extras]].mean()
        whole = 1
        for axis in set(self.axes) - set(by):
            whole *= len(self.levels[axis])
        # The largest, not the sum: the averaged conditions ask the same queries again.
        pooled["queries"] = groups["queries"].max()
        return pooled[groups.size() == whole].reset_index()
