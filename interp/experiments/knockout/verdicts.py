"""What a knockout's numbers say, in words."""

from collections.abc import Iterator

import pandas as pd

from interp.experiments.knockout.effects import Effects, effects_of, fresh_queries
from interp.experiments.knockout.stages import Fixed
from interp.report import style
from interp.report.wording import ONE_CONTEXT
from interp.runs.data import ALL, RunData

_SOURCES = {"query": "the query", "answer": "the answer", "both": "the query and the answer"}


def findings(run: RunData, effects: Effects) -> Iterator[str]:
    """The findings of the report.

    Args:
        run: A knockout.
        effects: Its effects.

    Yields:
        What was blocked, what that did in a layer, a head and all layers, and what deleting did.
    """
    yield _what_was_blocked(run, effects.baseline)
    confirmed = effects.confirmed
    # The scan's first of each sort, so that the fresh contexts choose nothing.
    sorts = confirmed.groupby([confirmed["layer"] == ALL, confirmed["head"] == ALL], sort=False)
    for _, row in sorts.head(1).iterrows():
        yield _what_blocking_did(row, effects.scan)
    accuracy = effects.controls.set_index("condition")["accuracy"]
    if Fixed.DELETED in accuracy.index:
        yield (
            f"With those examples deleted, accuracy is {accuracy[Fixed.DELETED]:.2f} with the gaps "
            f"closed, and {accuracy[Fixed.MASKED]:.2f} with positions kept."
        )


def cause_of_errors(run: RunData) -> str:
    """Whether attention to simple examples causes the model's errors.

    Args:
        run: A knockout of the simple examples, on composite queries.

    Returns:
        A verdict, the effect that it rests on, and the commonest class of error.
    """
    effects = effects_of(run)
    before = effects.baseline
    if before["accuracy"] == 1:
        return f"There are no errors in {before['queries']} composite queries."
    opening, row = _verdict(effects)
    unclear = "" if row["accuracy_change_clear"] else ", too little to tell after correction"
    unblocked = fresh_queries(run, Fixed.BASELINE)
    errors = unblocked.loc[~unblocked["correct"], "class"].value_counts()
    return (
        f"{opening} in {row['condition']} takes accuracy on fresh contexts from "
        f"{before['accuracy']:.2f} to {row['accuracy']:.2f}, a change of "
        f"{style.estimate(row, 'accuracy_change', '+.2f')}{unclear}. The right answer's "
        f"log-probability changes by {style.estimate(row, 'logp_change', '+.2f')}. The commonest "
        f"class of error is {errors.index[0]}: {errors.iloc[0]} of {errors.sum()}."
    )


def _verdict(effects: Effects) -> tuple[str, pd.Series]:
    """The verdict with the start of the sentence that backs it, and the row to quote there."""
    confirmed = effects.confirmed
    verdicts = {
        "accuracy_change": "Attention to simple examples causes some.",
        "logp_change": "Attention to simple examples makes the right answer less likely.",
    }
    for change, verdict in verdicts.items():
        # Every row here is corrected for the number of tests, so any that is clear may be named.
        helped = confirmed[confirmed[f"{change}_clear"] & (confirmed[change] > 0)]
        if len(helped):
            return f"{verdict} Blocking attention to them", helped.iloc[0]
    verdict = "No cause is confirmed." if effects.baseline["contexts"] > 1 else ONE_CONTEXT
    return f"{verdict} Blocking attention to simple examples", confirmed.iloc[0]


def _what_was_blocked(run: RunData, baseline: pd.Series) -> str:
    settings = run.settings
    blocked = f"{' and '.join(settings['block'])} examples"
    if settings["parts"]:
        blocked = f"the {' and '.join(settings['parts'])} parts of {blocked}"
    return (
        f"Attention from {_SOURCES[settings['source']]} to {blocked} is blocked. Without that, "
        f"accuracy on {baseline['queries']} fresh {settings['query_kind']} queries is "
        f"{style.estimate(baseline, 'accuracy')}."
    )


def _what_blocking_did(row: pd.Series, scan: pd.DataFrame) -> str:
    text = (
        f"In {row['condition']}, accuracy goes to {row['accuracy']:.2f}: it "
        f"{_movement(row, 'accuracy_change')}. The answer's log-probability "
        f"{_movement(row, 'logp_change')}."
    )
    scanned = scan.set_index("condition")["accuracy_change"]
    if row["condition"] in scanned.index:
        text += f" The scan had given {scanned[row['condition']]:+.2f} in accuracy."
    return text


def _movement(row: pd.Series, change: str) -> str:
    amount = style.estimate(row, change, "+.2f")
    if row[f"{change}_clear"]:
        direction = "rises" if row[change] > 0 else "falls"
        return f"clearly {direction}, by {amount}"
    if row["contexts"] > 1:
        return f"changes by {amount}, too little to tell after correcting for the number of tests"
    return f"changes by {amount}, in one context, which gives no interval"
