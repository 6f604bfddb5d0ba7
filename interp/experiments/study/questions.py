"""A study's questions, and a short answer from each part that says no more than its tests show."""

import pandas as pd

from interp.dataset.tasks.definition import COMPOSITE
from interp.experiments.attention.report import focus
from interp.experiments.knockout.analysis import BASELINE
from interp.experiments.probe.verdicts import ONE_SKILL, curve, outcome, passes
from interp.report.style import estimate
from interp.runs.data import RunData

QUESTIONS = {
    "accuracy": "Can the model do it?",
    "sweep": "Do simple examples hurt?",
    "probe": "Does it tell the kinds apart?",
    "layer-sim": "Does it tell the kinds apart?",
    "attention": "Where does it look?",
    "knockout": "What causes the errors?",
}
_SOMETIMES, _MOSTLY = 0.25, 0.75
_ONE_CONTEXT = "One context cannot tell."


def answer(part: str, run: RunData, skills: dict[str, str]) -> str:
    if part == "accuracy":
        return _accuracy(run.tables["summary"].set_index("query_kind"), skills)
    return {
        "sweep": _sweep,
        "probe": _probe,
        "layer-sim": _similarity,
        "attention": _attention,
        "knockout": _knockout,
    }[part](run)


def _side(row: pd.Series, value: str, middle: float, below: str, above: str, unclear: str) -> str:
    """The words for the side of `middle` on which the whole interval lies."""
    low, high = row[f"{value}_low"], row[f"{value}_high"]
    if pd.isna(low):
        return _ONE_CONTEXT
    return below if high < middle else above if low > middle else unclear


def _accuracy(kinds: pd.DataFrame, skills: dict[str, str]) -> str:
    if COMPOSITE not in kinds.index:
        return "Not known: the composite queries could not be scored."
    row = kinds.loc[COMPOSITE]
    share = row["accuracy"]
    verdict = "Mostly." if share >= _MOSTLY else "Sometimes." if share >= _SOMETIMES else "Rarely."
    alone = [
        f"{estimate(kinds.loc[kind], 'accuracy')} on {skill} alone"
        for kind, skill in skills.items()
        if kind in kinds.index
    ]
    scores = [f"{estimate(row, 'accuracy')} on {row['queries']} composite queries", *alone]
    return f"{verdict if share else 'No.'} Accuracy is {', '.join(scores)}."


def _sweep(run: RunData) -> str:
    changes, (fewest, *_, most) = run.tables["differences"], run.settings["k"]
    if changes.empty or not (changes["k"] == most).any():
        return f"Not known: k={fewest} or k={most} could not be scored."
    row = changes[changes["k"] == most].iloc[0]
    verdict = _side(row, "accuracy", 0, "Yes.", "No, they help.", "Too small to tell.")
    return (
        f"{verdict} From {fewest} to {most} examples of each simple task, composite accuracy "
        f"changes by {estimate(row, 'accuracy', '+.2f')}, and the right answer's log-probability "
        f"by {estimate(row, 'logp_answer', '+.2f')}."
    )


def _probe(run: RunData) -> str:
    summary = run.tables["summary"]
    matched = (summary["design"] == "matched").any()
    design = "matched" if matched else "plain"
    rows = curve(summary, design, COMPOSITE)
    counts = curve(summary, design, COMPOSITE, "token counts")["accuracy"].iloc[0]
    surely = rows["accuracy_low"].max()
    where = "Where only the context tells the kind" if matched else "On plain prompts"
    text = f"{where}, a probe for composite against simple {outcome(rows)}."
    if not passes(rows).any():
        return f"No sign of it. {text}"
    if counts >= surely:
        return f"No better than the query's tokens do. {text} Token counts score {counts:.2f}."
    if matched and surely <= ONE_SKILL:
        return f"In part. {text} Knowing one skill alone would score {ONE_SKILL}."
    return f"Yes. {text} Token counts score {counts:.2f}."


def _similarity(run: RunData) -> str:
    rows = run.tables["summary"].query("measure == 'centred'").dropna(subset="gap")
    if rows.empty:
        return "Centred similarity is undefined: the queries' activations are all the same."
    best = rows.loc[rows["gap"].idxmax()]
    return (
        f"The centred gap in similarity is largest in layer {best['layer']}, at "
        f"{estimate(best, 'gap')}; the queries' operators alone can cause such a gap."
    )


def _attention(run: RunData) -> str:
    sinks, ratio = focus(run, COMPOSITE)
    rest = f"Sinks take {sinks:.0%} of its attention."
    if ratio is None:
        return f"The context lacks composite or simple examples to compare. {rest}"
    sides = "More at simple examples.", "More at composite examples."
    return (
        f"{_side(ratio, 'ratio', 1, *sides, 'No kind of example is clearly preferred.')} Per token "
        f"and over all layers measured, a composite query gives composite examples "
        f"{estimate(ratio, 'ratio')} times the attention that it gives simple ones. {rest}"
    )


def _knockout(run: RunData) -> str:
    fresh = run.tables["summary"].query("stage == 'confirm'")
    before, tested = fresh.iloc[0], fresh.iloc[1:]
    if before["accuracy"] == 1:
        return f"There are no errors in {before['queries']} composite queries."
    # Every row here is corrected for the number of tests, so any that is clear may be named.
    helps = {
        value: tested[tested[f"{value}_clear"] & (tested[value] > 0)]
        for value in ("accuracy_change", "logp_change")
    }
    if len(rows := helps["accuracy_change"]):
        verdict = "Attention to simple examples causes some."
    elif len(rows := helps["logp_change"]):
        verdict = "Attention to simple examples makes the right answer less likely."
    else:
        rows, verdict = tested, "No cause is confirmed." if before["contexts"] > 1 else _ONE_CONTEXT
    row, them = rows.iloc[0], "simple examples" if rows is tested else "them"
    unclear = "" if row["accuracy_change_clear"] else ", too little to tell after correction"
    text = (
        f"{verdict} Blocking attention to {them} in {row['condition']} takes accuracy on fresh "
        f"contexts from {before['accuracy']:.2f} to {row['accuracy']:.2f}, a change of "
        f"{estimate(row, 'accuracy_change', '+.2f')}{unclear}. The right answer's log-probability "
        f"changes by {estimate(row, 'logp_change', '+.2f')}."
    )
    results = run.tables["results"]
    unblocked = results[(results["stage"] == "confirm") & (results["condition"] == BASELINE)]
    errors = unblocked.loc[~unblocked["correct"], "class"].value_counts()
    return (
        f"{text} The commonest class of error is {errors.index[0]}: {errors.iloc[0]} of "
        f"{errors.sum()}."
    )
