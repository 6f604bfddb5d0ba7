"""The report of `probe`."""

from collections.abc import Mapping

import pandas as pd

from interp.experiments.probe import figures
from interp.experiments.probe.curve_names import Design, Features, Question
from interp.experiments.probe.verdicts import (
    ALPHA,
    ONE_SKILL,
    baseline_accuracy,
    constant,
    curve,
    passes,
    short_answer,
    verdicts,
)
from interp.report import style
from interp.report.curves import Curves, Measure, curve_rows, over_depth
from interp.report.prompt import prompt_section
from interp.report.sections import Report, Section
from interp.runs.data import RunData

MEASURES = {
    "probe": Measure(
        "Can a linear probe read the query's kind?",
        "balanced accuracy",
        "A probe means something only above its dotted line, which token counts alone score.",
        from_zero=False,
    ),
    "skills": Measure(
        "Probes for each skill, in the matched design",
        "balanced accuracy",
        "Only XOR tests for a code of the pair of skills. The dotted line is chance.",
        from_zero=False,
    ),
}

_SKILL_PANELS = {
    Question.SKILL1: "skill1 applies",
    Question.SKILL2: "skill2 applies",
    Question.AND: "AND",
    Question.XOR: "XOR",
}


def draw(run: RunData) -> Report:
    summary = run.tables["summary"]
    contexts = _main_contexts(run.tables["designs"])
    designs = list(contexts)

    sections = [_accuracy_section(run, designs)]
    if Design.MATCHED in designs:
        sections.append(_skills_section(run))
    sections += [_auc_section(run, designs), _pca_section(run, contexts)]
    if "heads" in run.tables:
        for design, rows in run.tables["heads"].groupby("design"):
            sections.append(_heads_section(design, rows))
    for design, context_ids in contexts.items():
        title = "The prompt" if design == Design.OWN else f"A prompt of the {design} design"
        sections.append(prompt_section(run.episodes[context_ids[0]], f"prompt-{design}", title))

    findings = verdicts(summary, run.settings["target"], list(run.skills.values()))
    return Report(
        "What does the model know of the query's kind?", findings, _digest(summary), sections
    )


def answer(run: RunData) -> str:
    """For `study`: a short answer that says no more than the tests show."""
    return short_answer(run.tables["summary"])


def curves(runs: Mapping[str, RunData]) -> Curves:
    """What `compare` overlays."""
    return over_depth(runs, _curves_of)


def _curves_of(run: RunData) -> Curves:
    summary, target = run.tables["summary"], run.settings["target"]
    for design in summary["design"].unique():
        panel = f"{figures.target_name(target)}, {design} design"
        counts = baseline_accuracy(summary, design, target, Features.TOKEN_COUNTS)
        yield curve_rows(curve(summary, design, target), "accuracy", "probe", panel, counts)
    for question, panel in _SKILL_PANELS.items():
        rows = curve(summary, Design.MATCHED, question)
        if not rows.empty:
            yield curve_rows(rows, "accuracy", "skills", panel, rows["chance"])


def _main_contexts(designs: pd.DataFrame) -> dict[str, list[int]]:
    """Each design's contexts, without those that only test transfer."""
    main = designs[designs["role"] == "main"]
    by_design = main.groupby("design", sort=False)["context_id"]
    return {design: context_ids.tolist() for design, context_ids in by_design}


def _digest(summary: pd.DataFrame) -> pd.DataFrame:
    """Each curve's best layer. A tie goes to the earliest."""
    by_layer = summary.sort_values("layer", kind="stable")
    best = by_layer.groupby(["design", "probe", "features"], sort=False)["accuracy"].idxmax()
    columns = ["design", "probe", "features", "layer", "accuracy", "auc", "p_value"]
    return summary.loc[best, columns].rename(columns={"layer": "best layer"})


def _accuracy_section(run: RunData, designs: list[str]) -> Section:
    if run.own_prompts:
        unit = constant(run.tables["designs"], "unit")
        caveat = (
            "The dashed lines are probes on a query's length alone, and on its length and the "
            "tokens that it holds. The model shows more than those only above them."
        )
    else:
        unit = "contexts" if run.settings["contexts"] > 1 else "queries"
        caveat = (
            "In the plain design a query's operators give its kind away, so the probe means "
            "something only above the token counts. In the matched design only the context tells "
            "the kind."
        )
    return Section(
        "accuracy",
        "Can a linear probe read the query's kind?",
        figures.score_curves(run, designs, "accuracy"),
        f"Balanced accuracy on held-out {unit}, with 95% intervals over them. Large dots mark "
        f"layers above chance by both a shuffle test (p < {ALPHA}) and the interval, each "
        f"corrected across layers. {caveat}",
    )


def _skills_section(run: RunData) -> Section:
    return Section(
        "skills",
        "One code for the pair of skills, or one for each?",
        figures.skill_curves(run),
        f"Knowing one skill alone scores {ONE_SKILL} on composite against simple, and the AND "
        "of two separate skill probes can score 1 with no code for the pair. Only the XOR "
        "probe tests for more than the sum of two codes, under which both its classes would "
        "have the same mean.",
    )


def _auc_section(run: RunData, designs: list[str]) -> Section:
    return Section(
        "auc",
        "The same probes by AUC",
        figures.score_curves(run, designs, "auc"),
        "How often a probe ranks a held-out query of one class above one of another. It needs "
        "no threshold, and chance is 0.5.",
    )


def _pca_section(run: RunData, contexts: dict[str, list[int]]) -> Section:
    return Section(
        "pca",
        "The queries in two dimensions",
        figures.pca_scatter(run, contexts),
        "Each dot is a query on the layer's first two principal components, with its "
        "context's mean removed. Kinds that overlap here may still differ in other directions.",
    )


def _heads_section(design: str, heads: pd.DataFrame) -> Section:
    title = "A probe on each head"
    if design != Design.OWN:
        title += f", {design} design"
    return Section(
        f"heads-{design}",
        title,
        style.head_map(heads, "accuracy", constant(heads, "chance"), passes(heads)),
        "Balanced accuracy from one head's output alone. White is chance; dots mark heads "
        f"above chance (p < {ALPHA}, corrected across all heads).",
    )
