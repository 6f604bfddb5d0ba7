"""What a probe run's numbers support, in plain words and no more than its tests show."""

from statistics import NormalDist
from typing import Any

import pandas as pd

from interp.experiments.probe.curve_names import Design, Features, Question

ALPHA = 0.05
ONE_SKILL = 0.75
"""Composite against simple, for a probe that knows one skill and nothing else."""

_CONTROL_OPENINGS = {
    Features.RANDOM_WEIGHTS: "With random weights",
    Features.TRANSFER: "In transfer",
}


def curve(
    summary: pd.DataFrame, design: str, probe: str, features: str = Features.MODEL
) -> pd.DataFrame:
    """One probe's rows of the summary, from the first layer to the last. There may be none."""
    chosen = (
        (summary["design"] == design)
        & (summary["probe"] == probe)
        & (summary["features"] == features)
    )
    return summary[chosen].sort_values("layer")


def constant(rows: pd.DataFrame, column: str) -> Any:
    """The value of a column that is the same in all `rows`."""
    return rows[column].drop_duplicates().item()


def baseline_accuracy(summary: pd.DataFrame, design: str, probe: str, features: Features) -> float:
    """The accuracy of token counts or of length, which the summary repeats for every layer."""
    return constant(curve(summary, design, probe, features), "accuracy")


def passes(rows: pd.DataFrame) -> pd.Series:
    """Where the shuffle test passes, and the interval clears chance once corrected for all rows.

    Shuffling treats a context's queries as interchangeable, but in the matched design those that
    share a symbol are right or wrong together. The interval resamples whole contexts, so it
    guards against a few lucky ones.
    """
    normal = NormalDist()
    corrected_alpha = ALPHA / max(1, len(rows))
    widening = normal.inv_cdf(1 - corrected_alpha) / normal.inv_cdf(0.975)
    low = rows["accuracy"] - widening * (rows["accuracy"] - rows["accuracy_low"])
    return (rows["p_value"] < ALPHA) & (low > rows["chance"])


def verdicts(summary: pd.DataFrame, target: str, skills: list[str]) -> list[str]:
    """A paragraph for each design in the summary."""
    paragraphs = []
    for design in summary["design"].unique():
        if design == Design.OWN:
            sentences = [_on_own_prompts(summary, target)]
        else:
            sentences = [_on_task(summary, design, target)]
        if design == Design.MATCHED:
            sentences += [_on_skills(summary, skills), _on_joint_code(summary)]
        for features, opening in _CONTROL_OPENINGS.items():
            rows = curve(summary, design, target, features)
            if not rows.empty:
                sentences.append(f"{opening}, the probe {_outcome(rows)}.")
        paragraphs.append(" ".join(sentences))
    return paragraphs


def short_answer(summary: pd.DataFrame) -> str:
    """Whether the model tells composite from simple, by the matched design if there is one."""
    matched = (summary["design"] == Design.MATCHED).any()
    design = Design.MATCHED if matched else Design.PLAIN
    rows = curve(summary, design, Question.COMPOSITE)
    counts = baseline_accuracy(summary, design, Question.COMPOSITE, Features.TOKEN_COUNTS)
    where = "Where only the context tells the kind" if matched else "On plain prompts"
    text = f"{where}, a probe for composite against simple {_outcome(rows)}."
    if not passes(rows).any():
        return f"No sign of it. {text}"
    if _not_clearly_above(rows, counts):
        return f"No better than the query's tokens do. {text} Token counts score {counts:.2f}."
    if matched and _not_clearly_above(rows, ONE_SKILL):
        return f"In part. {text} Knowing one skill alone would score {ONE_SKILL}."
    return f"Yes. {text} Token counts score {counts:.2f}."


def _on_task(summary: pd.DataFrame, design: str, target: str) -> str:
    rows = curve(summary, design, target)
    counts = baseline_accuracy(summary, design, target, Features.TOKEN_COUNTS)
    text = f"{design.capitalize()} design: the probe for {_subject(target)} {_outcome(rows)}"
    if not passes(rows).any():
        return f"{text}. Token counts score {counts:.2f}."
    if _not_clearly_above(rows, counts):
        return f"{text}, but token counts do as well ({counts:.2f}): no evidence of composition."
    text += f", where token counts score {counts:.2f}."
    one_skill_is_a_rival = design == Design.MATCHED and target == Question.COMPOSITE
    if one_skill_is_a_rival and _not_clearly_above(rows, ONE_SKILL):
        text += f" That is not clearly above the {ONE_SKILL} that knowing one skill gives."
    return text


def _on_own_prompts(summary: pd.DataFrame, target: str) -> str:
    rows = curve(summary, Design.OWN, target)
    length = baseline_accuracy(summary, Design.OWN, target, Features.LENGTH)
    counts = baseline_accuracy(summary, Design.OWN, target, Features.TOKEN_COUNTS)
    text = (
        f"On your prompts, the probe for {_subject(target)} {_outcome(rows)}. Chance is "
        f"{constant(rows, 'chance'):.2f}, length alone scores {length:.2f} and token counts "
        f"{counts:.2f}."
    )
    baselines = {"length alone": length, "token counts": counts}
    rivals = [name for name, score in baselines.items() if _not_clearly_above(rows, score)]
    if rivals and passes(rows).any():
        text += f" No layer is clearly above {' or '.join(rivals)}."
    return text


def _on_skills(summary: pd.DataFrame, skills: list[str]) -> str:
    first = _passing_layers(curve(summary, Design.MATCHED, Question.SKILL1))
    second = _passing_layers(curve(summary, Design.MATCHED, Question.SKILL2))
    both = sorted(set(first) & set(second))
    if both:
        return f"Which skills apply can be read in {_name_layers(both)}."
    if not first and not second:
        return "There is no sign of which skills apply."
    sentences = []
    for skill, layers in zip(skills, [first, second], strict=True):
        if layers:
            sentences.append(f"Whether {skill} applies can be read in {_name_layers(layers)}.")
        else:
            sentences.append(f"There is no sign of whether {skill} applies.")
    return " ".join(sentences)


def _on_joint_code(summary: pd.DataFrame) -> str:
    rows = curve(summary, Design.MATCHED, Question.XOR)
    if not passes(rows).any():
        return f"There is no sign of a joint code: the XOR probe {_outcome(rows)}."
    text = f"The XOR probe {_outcome(rows)}"
    untrained = curve(summary, Design.MATCHED, Question.XOR, Features.RANDOM_WEIGHTS)
    if passes(untrained).any():
        return f"{text}, but it passes with random weights too."
    return (
        f"{text}: the two skills' codes do not simply add up. Whether the model uses that is open."
    )


def _not_clearly_above(rows: pd.DataFrame, accuracy: float) -> bool:
    """Whether no layer's interval lies wholly above `accuracy`."""
    return rows["accuracy_low"].max() <= accuracy


def _subject(target: str) -> str:
    return "composite against simple" if target == Question.COMPOSITE else "the query's kind"


def _outcome(rows: pd.DataFrame) -> str:
    """`beats chance in layers 3–5 (at best 0.91, in layer 4)`."""
    layers = _passing_layers(rows)
    if layers:
        where, candidates = _name_layers(layers), rows[passes(rows)]
    else:
        where, candidates = "no layer", rows
    best = candidates.loc[candidates["accuracy"].idxmax()]
    return f"beats chance in {where} (at best {best['accuracy']:.2f}, in layer {best['layer']})"


def _passing_layers(rows: pd.DataFrame) -> list[int]:
    return rows.loc[passes(rows), "layer"].tolist()


def _name_layers(layers: list[int]) -> str:
    """`layers 3, 18–29`, from layers in rising order."""
    firsts = [layer for layer in layers if layer - 1 not in layers]
    lasts = [layer for layer in layers if layer + 1 not in layers]
    ranges = [
        str(first) if first == last else f"{first}–{last}"
        for first, last in zip(firsts, lasts, strict=True)
    ]
    noun = "layers" if len(layers) > 1 else "layer"
    return f"{noun} {', '.join(ranges)}"
