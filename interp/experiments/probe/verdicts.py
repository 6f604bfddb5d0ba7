"""What a probe run's numbers support, in plain words and no more than its tests show."""

from statistics import NormalDist

import pandas as pd

ALPHA = 0.05
ONE_SKILL = 0.75
"""Composite against simple, for a probe that knows one skill and nothing else."""


def curve(summary: pd.DataFrame, design: str, probe: str, features: str = "model") -> pd.DataFrame:
    chosen = summary[["design", "probe", "features"]] == [design, probe, features]
    return summary[chosen.all(axis=1)]


def passes(rows: pd.DataFrame) -> pd.Series:
    """Where the shuffle test passes, and the interval clears chance once corrected for all rows.

    Shuffling treats a context's queries as interchangeable, but in the matched design those that
    share a symbol are right or wrong together. The interval resamples whole contexts, so it
    guards against a few lucky ones.
    """
    normal = NormalDist()
    widen = normal.inv_cdf(1 - ALPHA / max(1, len(rows))) / normal.inv_cdf(0.975)
    low = rows["accuracy"] - widen * (rows["accuracy"] - rows["accuracy_low"])
    return (rows["p_value"] < ALPHA) & (low > rows["chance"])


def verdicts(summary: pd.DataFrame, target: str, skills: list[str]) -> list[str]:
    sentences = []
    for design in summary["design"].unique():
        said = [_main(summary, design, target)]
        if design == "matched":
            said += [_skills(summary, skills), _joint(summary)]
        for features, subject in [
            ("random weights", "With random weights"),
            ("transfer", "In transfer"),
        ]:
            if len(rows := curve(summary, design, target, features)):
                said.append(f"{subject}, the probe {outcome(rows)}.")
        lead = "On your prompts," if design == "own" else f"{design.capitalize()} design:"
        sentences.append(f"{lead} {' '.join(said)}")
    return sentences


def _main(summary: pd.DataFrame, design: str, target: str) -> str:
    rows = curve(summary, design, target)
    counts = curve(summary, design, target, "token counts")["accuracy"].iloc[0]
    subject = "composite against simple" if target == "composite" else "the query's kind"
    text = f"the probe for {subject} {outcome(rows)}"
    if design == "own":
        return text + _against_baselines(rows, curve(summary, design, target, "length"), counts)
    if not passes(rows).any():
        return f"{text}. Token counts score {counts:.2f}."
    if counts >= rows["accuracy_low"].max():
        return f"{text}, but token counts do as well ({counts:.2f}): no evidence of composition."
    text += f", where token counts score {counts:.2f}."
    if design == "matched" and target == "composite" and rows["accuracy_low"].max() <= ONE_SKILL:
        text += f" That is not clearly above the {ONE_SKILL} that knowing one skill gives."
    return text


def _against_baselines(rows: pd.DataFrame, length: pd.DataFrame, counts: float) -> str:
    scores = {"length alone": length["accuracy"].iloc[0], "token counts": counts}
    text = (
        f". Chance is {rows['chance'].iloc[0]:.2f}, length alone scores "
        f"{scores['length alone']:.2f} and token counts {counts:.2f}."
    )
    rivals = [name for name, score in scores.items() if score >= rows["accuracy_low"].max()]
    if rivals and passes(rows).any():
        text += f" No layer is clearly above {' or '.join(rivals)}."
    return text


def _skills(summary: pd.DataFrame, skills: list[str]) -> str:
    read = [_passing(curve(summary, "matched", f"skill{n}")) for n in (1, 2)]
    if both := sorted(set(read[0]) & set(read[1])):
        return f"Which skills apply can be read in {_layers(both)}."
    if not any(read):
        return "There is no sign of which skills apply."
    return " ".join(
        f"Whether {skill} applies can be read in {_layers(layers)}."
        if layers
        else f"There is no sign of whether {skill} applies."
        for skill, layers in zip(skills, read, strict=True)
    )


def _joint(summary: pd.DataFrame) -> str:
    rows = curve(summary, "matched", "xor")
    if not passes(rows).any():
        return f"There is no sign of a joint code: the XOR probe {outcome(rows)}."
    text = f"The XOR probe {outcome(rows)}"
    if passes(curve(summary, "matched", "xor", "random weights")).any():
        return f"{text}, but it passes with random weights too."
    return (
        f"{text}: the two skills' codes do not simply add up. Whether the model uses that is open."
    )


def outcome(rows: pd.DataFrame) -> str:
    layers = _passing(rows)
    pool = rows[passes(rows)] if layers else rows
    best = pool.loc[pool["accuracy"].idxmax()]
    score = f"at best {best['accuracy']:.2f}, in layer {best['layer']}"
    return f"beats chance in {_layers(layers) if layers else 'no layer'} ({score})"


def _passing(rows: pd.DataFrame) -> list[int]:
    return rows.loc[passes(rows), "layer"].tolist()


def _layers(layers: list[int]) -> str:
    """`layers 3, 18–29`."""
    firsts = [layer for layer in layers if layer - 1 not in layers]
    lasts = [layer for layer in layers if layer + 1 not in layers]
    runs = [str(a) if a == b else f"{a}–{b}" for a, b in zip(firsts, lasts, strict=True)]
    return f"layer{'s' * (len(layers) > 1)} {', '.join(runs)}"
