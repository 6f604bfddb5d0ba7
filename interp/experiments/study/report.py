"""The report of `study`: each question's answer, then the figures that it rests on."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
import plotly.graph_objects as go
from markupsafe import Markup

from interp import registry
from interp.experiments.study.parts import ACCURACY, study_parts
from interp.report import style
from interp.report.parts import Report, Section
from interp.runs.data import RunData

_ANSWER = Markup('<p class="finding">{}</p>')


def draw(run: RunData) -> Report:
    reports = {name: registry.draw(part) for name, part in run.parts.items() if name != ACCURACY}
    summary = run.tables["summary"]
    findings, sections = [], []
    for number, (question, rows) in enumerate(summary.groupby("question", sort=False), 1):
        title, text = f"{number}. {question}", " ".join(answers(rows))
        findings.append(f"{title}\n{text}")
        parts = [part for part in rows["part"] if part in run.parts]
        pages = " and ".join(f"{part}/report.html" for part in parts)
        more = f"The study's folder has more in {pages}." if parts else ""
        sections.append(Section(f"question-{number}", title, _ANSWER.format(text), more))
        for part in parts:
            sections += _sections(run, part, reports)
    digest = summary[["part"]].assign(
        ran=["no" if error else "yes" for error in summary["error"]],
        contexts=[len(run.parts[p].episodes) if p in run.parts else 0 for p in summary["part"]],
    )
    return Report(
        "How does the model compose these skills?",
        findings,
        digest,
        sections,
        incomplete=any(summary["error"]),
        parts=reports,
    )


def answers(rows: pd.DataFrame) -> list[str]:
    """What each of these rows of a study's summary says."""
    return [
        row["answer"] or f"The part {row['part']} gave no answer. {row['error']}"
        for _, row in rows.iterrows()
    ]


def _sections(run: RunData, part: str, reports: dict[str, Report]) -> Iterator[Section]:
    own = run.parts[part]
    if part == ACCURACY:
        yield _accuracy(own, run.skills)
        return
    for section in reports[part].sections:
        if section.name in study_parts()[part].figures:
            yield replace(section, name=f"{part}-{section.name}")


def _accuracy(run: RunData, skills: dict[str, str]) -> Section:
    rows = run.tables["summary"]
    kinds = rows["query_kind"]
    bars = go.Bar(
        x=rows["accuracy"].tolist(),
        y=list(range(len(rows))),
        orientation="h",
        marker_color=[style.colour(kind) for kind in kinds],
        error_x=style.error_bars(rows, "accuracy", thickness=1),
        hovertemplate="%{x:.3f}<extra></extra>",
    )
    names = kinds.map(lambda kind: f"{kind}: {skills[kind]}" if kind in skills else kind)
    figure = style.named_rows(go.Figure(bars), names)
    figure.update_xaxes(title_text="accuracy", range=[0, 1])
    return Section(
        "accuracy",
        "Accuracy on each kind of query",
        style.styled(figure, 100 + 36 * len(rows)),
        f"The share of greedy answers that are exactly right, with k={run.settings['k'][0]} and "
        f"kc={run.settings['kc'][0]}. {style.interval_note(rows['contexts'].min())}",
    )
