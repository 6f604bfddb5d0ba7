"""What a sweep's numbers support, in plain words."""

from collections.abc import Iterator, Sequence

import pandas as pd

from interp.experiments.sweep.analysis import Sweep
from interp.report import style
from interp.report.wording import side

_MOST_SENTENCES = 4
# A value of these axes says what it is. The others need their axis's name, as in `ablate=none`.
_SELF_EXPLAINING = ("model", "task", "style", "example_order")


def findings(sweep: Sweep) -> Iterator[str]:
    """For each axis along which queries are paired, how accuracy changes from its first value."""
    for axis in sweep.counts + sweep.treatments:
        if axis != "query_kind":
            yield from _findings_along(sweep, axis)


def short_answer(differences: pd.DataFrame, fewest: int, most: int) -> str:
    """Whether going from the `fewest` simple examples to the `most` hurts, where only k varies."""
    if differences.empty or not (differences["k"] == most).any():
        return f"Not known: k={fewest} or k={most} could not be scored."
    change = differences.set_index("k").loc[most]
    verdict = side(
        change,
        "accuracy",
        middle=0,
        below="Yes.",
        above="No, they help.",
        unclear="Too small to tell.",
    )
    return (
        f"{verdict} From {fewest} to {most} examples of each simple task, composite accuracy "
        f"changes by {style.estimate(change, 'accuracy', '+.2f')}, and the right answer's "
        f"log-probability by {style.estimate(change, 'logp_answer', '+.2f')}."
    )


def condition_name(row: pd.Series | dict, axes: Sequence[str]) -> str:
    """The row's values of `axes`, such as `expcot, ablate=content`."""
    return ", ".join(
        str(row[axis]) if axis in _SELF_EXPLAINING else f"{axis}={row[axis]}" for axis in axes
    )


def averaged_note(sweep: Sweep, kept: Sequence[str]) -> str:
    """A sentence to append that names the varied axes outside `kept`, if there are any."""
    averaged = [axis for axis in sweep.varied if axis not in kept]
    return f" Averaged over {', '.join(averaged)}." if averaged else ""


def _findings_along(sweep: Sweep, axis: str) -> Iterator[str]:
    held_fixed = ["model", *(other for other in sweep.treatments if other != axis)]
    by = [*held_fixed, axis]
    levels = sweep.levels[axis]
    changes = sweep.changes(axis, by)
    if axis in sweep.counts:  # The figures show the counts in between.
        changes = changes[changes[axis] == levels[-1]]
    worth_naming = [other for other in held_fixed if other in sweep.varied]
    for _, change in changes.head(_MOST_SENTENCES).iterrows():
        step = f"From {axis}={levels[0]} to {axis}={change[axis]}"
        if worth_naming:
            step += f" ({condition_name(change, worth_naming)})"
        yield (
            f"{step}, accuracy changes by {style.estimate(change, 'accuracy', '+.2f')}"
            f"{_caveat(change)}.{averaged_note(sweep, by)}"
        )
    left_out = len(changes) - _MOST_SENTENCES
    if left_out > 0:
        yield f"differences.csv has the other {left_out} conditions for {axis}."


def _caveat(change: pd.Series) -> str:
    if change["contexts"] == 1:
        return ", in one context, which gives no interval"
    if change["accuracy_low"] <= 0 <= change["accuracy_high"]:
        return ": too small to tell"
    return ""
