"""From a sweep's row per prompt to means over its grid.

The unit is one context of one seed. Conditions share each unit's queries, and their examples are
nested, so a difference is taken within the unit.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import exprel

from interp.dataset.grading import ChainFailure
from interp.experiments.sweep.settings import AXES, COUNT_AXES, TREATMENT_AXES
from interp.settings.prompts import CHAIN_STYLES
from interp.stats import with_accuracy, with_difference

_UNIT = ["seed", "context"]
_KEPT_APART = ("task", "query_kind")  # Their values ask different queries, so none is paired.
_SCORES = ["accuracy", "logp_answer"]
_MEASURED_COLUMNS = (
    rf"^(logp_answer|chain_written|step\d+_correct|cut_off|{'|'.join(ChainFailure)})$"
)


class Sweep:
    """A sweep's results, ready to be averaged over any of its axes.

    Args:
        results: A row per prompt, with its value of each axis, its unit and its scores.
        cells: A row per cell of the grid, failed ones too.

    Attributes:
        axes: The axes that the grid has. The seed is not among them: it is part of the unit.
        levels: Each axis's values, in the grid's order. The first is the baseline of changes.
        varied: The axes with several values.
        form: The axis that tells chains of thought apart. A user's prompts have no style.
        counts: The varied axes that are numbers of examples.
        treatments: The varied axes that change the form of the prompt, or the kind of query.
        extras: The columns that get a mean and no interval, such as each class's `share_`.
    """

    def __init__(self, results: pd.DataFrame, cells: pd.DataFrame) -> None:
        if "describe" not in cells:  # A sweep stored without this axis had no descriptions.
            results, cells = results.assign(describe=False), cells.assign(describe=False)
        self.axes = [axis for axis in AXES if axis in cells and axis not in _UNIT]
        self.levels = {axis: cells[axis].unique().tolist() for axis in self.axes}
        self.varied = [axis for axis in self.axes if len(self.levels[axis]) > 1]
        self.form = "style" if "style" in self.axes else "query_kind"
        self.counts = [axis for axis in self.varied if axis in COUNT_AXES]
        self.treatments = [axis for axis in self.varied if axis in TREATMENT_AXES]

        self._results = results
        accuracy = results["correct"].rename("accuracy")
        shares = pd.get_dummies(results["class"], prefix="share", dtype=float)
        measured = results.filter(regex=_MEASURED_COLUMNS)
        values = pd.concat([accuracy, shares, measured], axis=1).astype(float)
        self.extras = [column for column in values if column not in _SCORES]
        groups = values.groupby([results[key] for key in self.axes + _UNIT], sort=False)
        self._units = groups.mean().assign(queries=groups.size()).reset_index()

    def means(self, by: Sequence[str], aligned: bool = True) -> pd.DataFrame:
        """Accuracy and more for each value of the axes `by`, with the other axes averaged.

        Args:
            by: The axes to keep apart.
            aligned: Rest all rows on the same units, even where failed cells left gaps.

        Returns:
            A row per condition: `by`, its numbers of `contexts` and `queries`, `accuracy` and
            `logp_answer` with their `_low` and `_high`, then the `extras`.
        """
        units = self._pooled(by)
        # A user's kinds need not share their contexts.
        if aligned and "task" in self.axes:
            n_conditions = units.groupby(list(by)).ngroups
            conditions_of_unit = units.groupby(_UNIT)["queries"].transform("size")
            units = units[conditions_of_unit == n_conditions]
        extras = units.groupby(list(by), sort=False)[self.extras].mean().reset_index()
        return _allowing_for_skew(with_accuracy(units, by, ["logp_answer"])).merge(extras)

    def changes(self, axis: str, by: Sequence[str]) -> pd.DataFrame:
        """The paired difference of each value of `axis` from its first.

        Args:
            axis: The axis along which to compare.
            by: The axes to keep apart, `axis` among them.

        Returns:
            The columns of `means` without the extras, where `accuracy` and `logp_answer` are
            differences. The first value of `axis` has no row.
        """
        units = self._pooled(by)
        baseline = self.levels[axis][0]
        at_baseline = units[axis] == baseline
        keys = [name for name in (*by, *_UNIT) if name != axis]
        baselines = units.loc[at_baseline, keys + _SCORES]
        pairs = units[~at_baseline].merge(baselines, on=keys, suffixes=("", "_baseline"))
        for score in _SCORES:
            pairs[score] -= pairs[f"{score}_baseline"]
        if axis == "style":  # Log-probabilities given a chain do not compare with any others.
            chained = pairs[axis].isin(CHAIN_STYLES) | (baseline in CHAIN_STYLES)
            pairs["logp_answer"] = pairs["logp_answer"].mask(chained)
        return with_difference(pairs, by, ["logp_answer"])

    def failures(self, by: Sequence[str]) -> pd.DataFrame:
        """How many chains of thought fail in each way.

        Args:
            by: The axes to keep apart.

        Returns:
            A row per condition whose style allows a failure: `by`, its number of `outputs`, and a
            count for each `ChainFailure`, which is NaN where the style rules that one out.
        """
        names = [failure.value for failure in ChainFailure if failure in self._results]
        possible = self._results[self._results[names].notna().any(axis=1)]
        groups = possible.groupby(list(by), sort=False)
        counts = {name: groups[name].sum(min_count=1) for name in names}
        return pd.DataFrame({"outputs": groups.size(), **counts}).reset_index()

    def differences(self) -> pd.DataFrame:
        """Every change along one axis with all the others held fixed.

        Returns:
            The columns of `changes`, then the `axis` that changes and its `baseline` as text.
        """
        tables = [
            self.changes(axis, self.axes).assign(axis=axis, baseline=str(self.levels[axis][0]))
            for axis in self.varied
            if axis not in _KEPT_APART
        ]
        if not tables:
            return pd.DataFrame(columns=["axis"], dtype=str)
        return pd.concat(tables, ignore_index=True)

    def _pooled(self, by: Sequence[str]) -> pd.DataFrame:
        """A row per unit. One that lacks a failed cell is dropped: its mean would be biased."""
        groups = self._units.groupby([*by, *_UNIT], sort=False)
        pooled = groups[_SCORES + self.extras].mean()
        # The largest, not the sum: the averaged conditions ask the same queries again.
        pooled["queries"] = groups["queries"].max()
        cells_averaged = math.prod(len(self.levels[axis]) for axis in self.axes if axis not in by)
        return pooled[groups.size() == cells_averaged].reset_index()


def _allowing_for_skew(means: pd.DataFrame) -> pd.DataFrame:
    """Log-probabilities end at 0, and have a long tail below that few contexts often miss.

    So the interval's lower end is that of the log of the loss, by the delta method. The stretch
    stops growing once the margin is as large as the mean, where that method means little.
    """
    mean = means["logp_answer"]
    margin = mean - means["logp_answer_low"]
    stretch = exprel(np.fmin(margin / mean.abs(), 1))
    high = means["logp_answer_high"].clip(upper=0)
    return means.assign(logp_answer_low=mean - margin * stretch, logp_answer_high=high)
