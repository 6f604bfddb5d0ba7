"""What an intervention changed, query by query, with the context as the unit of each interval."""

import numpy as np
import pandas as pd
from scipy import stats

from interp.experiments.knockout.stages import Fixed
from interp.stats import over_contexts, with_accuracy, with_difference

_CONDITION = ["stage", "condition", "layer", "head"]
_CHANGES = ["accuracy_change", "logp_change"]


def knockout_effects(results: pd.DataFrame) -> pd.DataFrame:
    """Each condition's accuracy and log-probability, and the paired change in each.

    Args:
        results: A row for each query under each condition, the baseline among them.

    Returns:
        A row per condition. `<change>_clear` says whether a change differs from zero after
        correcting for the number of tests in its stage.
    """
    scored = results.assign(accuracy=results["correct"].astype(float))
    means, changes = _paired(scored, ["accuracy", "logp_answer"])
    mean_changes = with_difference(changes, _CONDITION, ["logp_answer"]).rename(columns=_as_change)
    table = with_accuracy(means, _CONDITION, ["logp_answer"]).merge(mean_changes)
    is_tested = table["condition"] != Fixed.BASELINE
    conditions_in_stage = is_tested.groupby(table["stage"]).transform("sum").clip(lower=1)
    tests = len(_CHANGES) * conditions_in_stage
    for change in _CHANGES:
        table.loc[~is_tested, [f"{change}_low", f"{change}_high"]] = np.nan
        table[f"{change}_clear"] = _is_clear(table, change, tests)
    return table


def class_shifts(results: pd.DataFrame) -> pd.DataFrame:
    """Each class of output's share, and the paired change in that.

    Args:
        results: A row for each query under each condition. Those without a class are left out.

    Returns:
        A row per class and condition.
    """
    decoded = results[results["class"] != ""]
    tables = []
    for name in decoded["class"].unique():
        in_class = (decoded["class"] == name).astype(float)
        means, changes = _paired(decoded.assign(share=in_class), ["share"])
        per_context = means.assign(change=changes["share"])
        table = over_contexts(per_context, _CONDITION, ["share", "change"])
        table["class"] = name
        tables.append(table)
    table = pd.concat(tables, ignore_index=True)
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
    sizes = effects[_CHANGES].abs()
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


def _as_change(column: str) -> str:
    return column.replace("accuracy", "accuracy_change").replace("logp_answer", "logp_change")


def _is_clear(table: pd.DataFrame, value: str, tests: pd.Series) -> pd.Series:
    """Whether the interval excludes zero when it is widened for this many tests (Bonferroni)."""
    freedom = table["contexts"] - 1
    wider = stats.t.ppf(1 - 0.025 / tests, freedom) / stats.t.ppf(0.975, freedom)
    half = np.maximum(table[f"{value}_high"] - table[value], table[value] - table[f"{value}_low"])
    return table[value].abs() > wider * half
