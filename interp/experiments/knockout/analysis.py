"""What an intervention changed, query by query, with the context as the unit of each interval."""

import numpy as np
import pandas as pd
from scipy import stats

from interp.experiments.knockout.stages import Fixed
from interp.skew import LEAST_CONTEXTS, SkewedMeans
from interp.stats import with_accuracy, with_difference

_CONDITION = ["stage", "condition", "layer", "head"]
_CHANGES = ["accuracy_change", "logp_change"]


def knockout_effects(results: pd.DataFrame) -> pd.DataFrame:
    """Each condition's accuracy and log-probability, and the paired change in each.

    Args:
        results: A row for each query under each condition, the baseline among them.

    Returns:
        A row per condition. `<change>_clear` says whether a change differs from zero after
        correcting for the number of tests in its stage. The intervals of log-probabilities allow
        for skew, and `logp_change_skew` is that of the contexts' changes.
    """
    scored = results.assign(accuracy=results["correct"].astype(float))
    means, changes = _paired(scored, ["accuracy", "logp_answer"])
    table = with_accuracy(means, _CONDITION)
    is_tested = table["condition"] != Fixed.BASELINE
    conditions_in_stage = is_tested.groupby(table["stage"]).transform("sum").clip(lower=1)
    tests = len(_CHANGES) * conditions_in_stage.to_numpy()

    accuracy = with_difference(changes, _CONDITION, [])
    logp, logp_change = (
        SkewedMeans.of(values.groupby(_CONDITION, sort=False)["logp_answer"])
        for values in (means, changes)
    )
    logp_low, logp_high = logp.interval()
    change_low, change_high = logp_change.interval()
    columns = {
        "logp_answer": logp.mean,
        "logp_answer_low": logp_low,
        "logp_answer_high": np.minimum(logp_high, 0),
        "accuracy_change": accuracy["accuracy"],
        "accuracy_change_low": accuracy["accuracy_low"].where(is_tested),
        "accuracy_change_high": accuracy["accuracy_high"].where(is_tested),
        "logp_change": logp_change.mean,
        "logp_change_low": np.where(is_tested, change_low, np.nan),
        "logp_change_high": np.where(is_tested, change_high, np.nan),
        "accuracy_change_clear": _is_clear(accuracy, tests),
        "logp_change_clear": logp_change.sign(tests) != 0,
        "logp_change_skew": logp_change.skew,
    }
    # Every column has the conditions in their order of appearance.
    return pd.concat([table, pd.DataFrame(columns)], axis="columns")


def class_shifts(results: pd.DataFrame) -> pd.DataFrame:
    """Each class of output's share, and the paired change in that.

    Args:
        results: A row for each query under each condition. Those without a class are left out.

    Returns:
        A row per class and condition.
    """
    decoded = results[results["class"] != ""]
    # A user's kind could have the name of a column, so the classes go by number.
    numbers, names = pd.factorize(decoded["class"])
    in_class = {f"class {number}": numbers == number for number in range(len(names))}
    means, changes = _paired(decoded.assign(**in_class), list(in_class))

    def by_class(table: pd.DataFrame) -> pd.DataFrame:
        return table.melt([*_CONDITION, "queries"], list(in_class), "class", "accuracy")

    # A class's share is a proportion as accuracy is, and has the same bounds.
    by = ["class", *_CONDITION]
    table = with_difference(by_class(changes), by, [])
    table = table.rename(columns=lambda column: column.replace("accuracy", "change"))
    table["share"] = by_class(means).groupby(by, sort=False)["accuracy"].mean().to_numpy()
    table["class"] = table["class"].map(dict(zip(in_class, names, strict=True)))
    return table[[*_CONDITION, "class", "share", "change", "change_low", "change_high"]]


def strongest(effects: pd.DataFrame, count: int) -> pd.DataFrame:
    """The rows with the largest change, of either sign, in accuracy or in log-probability.

    The two can disagree, so each is taken as a share of its own largest. Ties go by their sum,
    and then by the order of the rows.

    Args:
        effects: Rows of `knockout_effects`.
        count: The most rows to give.

    Returns:
        Those rows, the strongest first.
    """
    # Equal accuracies differ in their last bits when they are summed over other contexts.
    sizes = effects[_CHANGES].abs().round(10)
    shares = (sizes / sizes.max()).fillna(0)
    # lexsort sorts by its last key first.
    ranking = np.lexsort((-shares.sum(axis=1), -shares.max(axis=1)))
    return effects.iloc[ranking[:count]]


def _paired(results: pd.DataFrame, values: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each context's mean `values` in each condition, and their changes from the baseline."""
    groups = results.groupby([*_CONDITION, "context_id"], sort=False)
    means = groups[values].mean().assign(queries=groups.size()).reset_index()
    # A context is scanned or it is fresh, so it has one baseline.
    before = means[means["condition"] == Fixed.BASELINE].set_index("context_id")[values]
    changes = means.copy()
    changes[values] -= before.loc[means["context_id"]].to_numpy()
    return means, changes


def _is_clear(changes: pd.DataFrame, tests: np.ndarray) -> pd.Series:
    """Whether accuracy's interval excludes zero when widened for this many tests (Bonferroni)."""
    freedom, change = changes["contexts"] - 1, changes["accuracy"]
    wider = stats.t.ppf(1 - 0.025 / tests, freedom) / stats.t.ppf(0.975, freedom)
    half = np.maximum(changes["accuracy_high"] - change, change - changes["accuracy_low"])
    return (change.abs() > wider * half) & (changes["contexts"] >= LEAST_CONTEXTS)
