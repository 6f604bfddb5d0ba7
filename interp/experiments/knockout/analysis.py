"""What an intervention changed, query by query, with the context as the unit of each interval."""

import numpy as np
import pandas as pd
from scipy import stats

from interp.stats import over_contexts, with_accuracy, with_difference

BASELINE = "nothing blocked"
_CONDITION = ["stage", "condition", "layer", "head"]


def _paired(results: pd.DataFrame, values: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each context's mean `values` in each condition, and their changes from the baseline."""
    groups = results.groupby([*_CONDITION, "context_id"], sort=False)
    units = groups[values].mean().assign(queries=groups.size()).reset_index()
    # A context is scanned or it is fresh, so it has one baseline.
    before = units[units["condition"] == BASELINE].set_index("context_id")[values]
    changes = units.copy()
    changes[values] -= before.loc[units["context_id"]].to_numpy()
    return units, changes


def knockout_effects(results: pd.DataFrame) -> pd.DataFrame:
    """A row per condition: accuracy and log-probability, and the paired change in each."""
    scored = results.assign(accuracy=results["correct"].astype(float))
    units, changes = _paired(scored, ["accuracy", "logp_answer"])
    changed = with_difference(changes, _CONDITION, ["logp_answer"]).rename(
        columns=lambda name: name.replace("accuracy", "accuracy_change").replace(
            "logp_answer", "logp_change"
        )
    )
    table = with_accuracy(units, _CONDITION, ["logp_answer"]).merge(changed)
    tested = table["condition"] != BASELINE
    tests = 2 * tested.groupby(table["stage"]).transform("sum").clip(lower=1)
    for value in ("accuracy_change", "logp_change"):
        table.loc[~tested, [f"{value}_low", f"{value}_high"]] = np.nan
        table[f"{value}_clear"] = _clear(table, value, tests)
    return table


def _clear(table: pd.DataFrame, value: str, tests: pd.Series) -> pd.Series:
    """Whether the interval excludes zero when it is widened for this many tests (Bonferroni)."""
    freedom = table["contexts"] - 1
    wider = stats.t.ppf(1 - 0.025 / tests, freedom) / stats.t.ppf(0.975, freedom)
    half = np.maximum(table[f"{value}_high"] - table[value], table[value] - table[f"{value}_low"])
    return table[value].abs() > wider * half


def class_shifts(results: pd.DataFrame) -> pd.DataFrame:
    """A row per condition and class of output: its share, and the paired change in that."""
    decoded, tables = results[results["class"] != ""], []
    for name in decoded["class"].unique():
        units, changes = _paired(decoded.assign(share=1.0 * (decoded["class"] == name)), ["share"])
        table = over_contexts(
            units.assign(change=changes["share"]), _CONDITION, ["share", "change"]
        )
        tables.append(table.drop(columns=["share_low", "share_high"]).assign(**{"class": name}))
    table = pd.concat(tables, ignore_index=True)
    return table[[*_CONDITION, "class", "share", "change", "change_low", "change_high"]]


def strongest(effects: pd.DataFrame, count: int) -> pd.DataFrame:
    """The rows with the largest change, of either sign, in accuracy or in log-probability.

    The two can disagree, so each is taken as a share of its own largest. Ties go by their sum.
    """
    sizes = effects[["accuracy_change", "logp_change"]].abs()
    sizes = (sizes / sizes.max()).fillna(0)
    return effects.iloc[np.lexsort((-sizes.sum(axis=1), -sizes.max(axis=1)))[:count]]
