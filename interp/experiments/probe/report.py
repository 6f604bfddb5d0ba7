"""The report of `probe`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from interp.dataset.tasks.definition import COMPOSITE
from interp.experiments.probe.verdicts import ALPHA, ONE_SKILL, curve, outcome, passes, verdicts
from interp.report import style
from interp.report.curves import Curves, Measure, curve_rows, over_depth
from interp.report.parts import Report, Section
from interp.report.prompt import prompt_section
from interp.runs.data import RunData

_TITLES = {"plain": "Plain design", "matched": "Matched design", "own": "Your prompts"}
_BASELINES = {
    "token counts": (style.GREY, "dash"),
    "length": (style.ORANGE, "dash"),
    "random weights": (style.SERIES[3], "dot"),
    "transfer": (style.SKY, "solid"),
}


def draw(run: RunData) -> Report:
    summary, target = run.tables["summary"], run.settings["target"]
    main = run.tables["designs"].query("role == 'main'")
    contexts = {
        name: ids.tolist() for name, ids in main.groupby("design", sort=False)["context_id"]
    }
    if run.own_prompts:
        unit = main["unit"].iloc[0]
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
    sections = [
        Section(
            "accuracy",
            "Can a linear probe read the query's kind?",
            _curves(run, list(contexts), "accuracy"),
            f"Balanced accuracy on held-out {unit}, with 95% intervals over them. Large dots mark "
            f"layers above chance by both a shuffle test (p < {ALPHA}) and the interval, each "
            f"corrected across layers. {caveat}",
        ),
        Section(
            "auc",
            "The same probes by AUC",
            _curves(run, list(contexts), "auc"),
            "How often a probe ranks a held-out query of one class above one of another. It needs "
            "no threshold, and chance is 0.5.",
        ),
        Section(
            "pca",
            "The queries in two dimensions",
            _pca(run, contexts),
            "Each dot is a query on the layer's first two principal components, with its "
            "context's mean removed. Kinds that overlap here may still differ in other directions.",
        ),
    ]
    if "matched" in contexts:
        skills = Section(
            "skills",
            "One code for the pair of skills, or one for each?",
            _skills(run),
            f"Knowing one skill alone scores {ONE_SKILL} on composite against simple, and the AND "
            "of two separate skill probes can score 1 with no code for the pair. Only the XOR "
            "probe tests for more than the sum of two codes, under which both its classes would "
            "have the same mean.",
        )
        sections.insert(1, skills)
    for design, rows in run.tables["heads"].groupby("design") if "heads" in run.tables else []:
        sections.append(
            Section(
                f"heads-{design}",
                "A probe on each head" + f", {design} design" * (not run.own_prompts),
                style.head_map(rows, "accuracy", rows["chance"].iloc[0], passes(rows)),
                "Balanced accuracy from one head's output alone. White is chance; dots mark heads "
                f"above chance (p < {ALPHA}, corrected across all heads).",
            )
        )
    sections += [
        prompt_section(run.episodes[ids[0]], f"prompt-{design}", _prompt_title(design))
        for design, ids in contexts.items()
    ]
    findings = verdicts(summary, target, list(run.skills.values()))
    return Report(
        "What does the model know of the query's kind?", findings, _digest(summary), sections
    )


def _prompt_title(design: str) -> str:
    return "The prompt" if design == "own" else f"A prompt of the {design} design"


def _digest(summary: pd.DataFrame) -> pd.DataFrame:
    """Each curve's best layer."""
    best = summary.groupby(["design", "probe", "features"], sort=False)["accuracy"].idxmax()
    columns = ["design", "probe", "features", "layer", "accuracy", "auc", "p_value"]
    return summary.loc[best, columns].rename(columns={"layer": "best layer"})


def _add(
    figure: go.Figure,
    rows: pd.DataFrame,
    value: str,
    name: str,
    tone: str,
    column: int = 1,
    dash: str = "solid",
) -> None:
    if len(rows):
        style.add_curve(figure, rows, value, name, tone, column, dash)
        figure.data[-1].marker.size = np.where(passes(rows), 8, 3).tolist()
        figure.data[-1].marker.opacity = 1


def _rule(figure: go.Figure, height: float, text: str, column: int = 1) -> None:
    line = {"color": style.INK, "width": 1, "dash": "dot"}
    note = {
        "annotation_text": text,
        "annotation_position": "bottom right" if text == "chance" else "top left",
    }
    figure.add_hline(height, line=line, row=1, col=column, **note)


def _target_name(run: RunData) -> str:
    return "composite vs simple" if run.settings["target"] == "composite" else "kind"


def _curves(run: RunData, designs: list[str], value: str) -> go.Figure:
    summary, target = run.tables["summary"], run.settings["target"]
    titles = [_TITLES[design] for design in designs]
    figure = make_subplots(cols=len(designs), shared_yaxes=True, subplot_titles=titles)
    for column, design in enumerate(designs, 1):
        rows = curve(summary, design, target)
        _add(figure, rows, value, _target_name(run), style.colour("composite"), column)
        for features, (tone, dash) in _BASELINES.items():
            baseline = curve(summary, design, target, features)
            _add(figure, baseline, value, features, tone, column, dash)
            if features in ("token counts", "length") and len(
                baseline
            ):  # One number, not a curve: no dots.
                figure.data[-1].mode = "lines" if len(baseline) > 1 else "markers"
        _rule(figure, rows["chance"].iloc[0] if value == "accuracy" else 0.5, "chance", column)
    figure.update_yaxes(title_text="balanced accuracy" if value == "accuracy" else "AUC", col=1)
    return style.styled(figure, 400)


def _skills(run: RunData) -> go.Figure:
    summary, (first, second) = run.tables["summary"], run.skills.values()
    figure = make_subplots()
    for probe, features, name, tone, dash in [
        ("composite", "model", "composite vs simple", style.colour("composite"), "solid"),
        ("skill1", "model", f"{first} applies", style.colour("simple1"), "solid"),
        ("skill2", "model", f"{second} applies", style.colour("simple2"), "solid"),
        ("and", "model", "AND of the two", style.ORANGE, "dash"),
        ("xor", "model", "XOR", style.INK, "solid"),
        ("xor", "random weights", "XOR, random weights", style.SERIES[3], "dot"),
    ]:
        _add(figure, curve(summary, "matched", probe, features), "accuracy", name, tone, dash=dash)
    _rule(figure, 0.5, "chance")
    _rule(figure, ONE_SKILL, "one skill alone")
    return style.styled(figure.update_yaxes(title_text="balanced accuracy"), 440)


def _pca(run: RunData, contexts: dict[str, list[int]]) -> go.Figure:
    layers = run.arrays["layers"].tolist()
    start, tone = 2 * len(layers) // 3, style.palette(run.episodes)
    figure = make_subplots(cols=len(contexts), subplot_titles=[_TITLES[name] for name in contexts])
    frames: list[list[go.Scatter]] = [[] for _ in layers]
    for column, (design, ids) in enumerate(contexts.items(), 1):
        queries = [query for number in ids for query in run.episodes[number].queries]
        points = run.arrays[f"pca_{design}"]
        # One scale for both components of a layer keeps its shape, and one range fits all layers.
        points = points / np.abs(points).max(axis=(1, 2), keepdims=True).clip(min=1e-30)
        for kind in sorted({query.kind for query in queries}):
            rows = [index for index, query in enumerate(queries) if query.kind == kind]
            for frame, layer in zip(frames, points, strict=True):
                frame.append(go.Scatter(x=layer[rows, 0], y=layer[rows, 1]))
            figure.add_scatter(
                x=points[start, rows, 0],
                y=points[start, rows, 1],
                hovertext=[style.label(queries[row].text, 130) for row in rows],
                hoverinfo="text+name",
                mode="markers",
                marker={"color": tone(kind), "size": 5, "opacity": 0.7},
                name=style.label(kind),
                legendgroup=kind,
                showlegend=column == len(contexts),
                row=1,
                col=column,
            )
    axis = {"range": [-1.05, 1.05], "showticklabels": False, "ticks": ""}
    figure.update_xaxes(**axis, title_text="first component")
    figure.update_yaxes(**axis, title_text="second component")
    style.add_layer_slider(figure, layers, frames, start)
    return style.styled(figure, 560)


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


def curves(runs: Mapping[str, RunData]) -> Curves:
    """What `compare` overlays."""
    return over_depth(runs, _curves_of)


def _curves_of(run: RunData) -> Curves:
    summary, target = run.tables["summary"], run.settings["target"]
    for design in summary["design"].unique():
        counts = curve(summary, design, target, "token counts")["accuracy"].iloc[0]
        subject = "composite vs simple" if target == "composite" else "kind"
        rows = curve(summary, design, target)
        yield curve_rows(rows, "accuracy", "probe", f"{subject}, {design} design", counts)
    for probe in ("skill1", "skill2", "and", "xor"):
        if len(rows := curve(summary, "matched", probe)):
            panel = f"{probe} applies" if probe.startswith("skill") else probe.upper()
            yield curve_rows(rows, "accuracy", "skills", panel, rows["chance"])


def answer(run: RunData) -> str:
    """For `study`: a short answer that says no more than the tests show."""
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
