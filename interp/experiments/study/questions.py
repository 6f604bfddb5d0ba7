"""Each part's short answer to its question."""

import pandas as pd

from interp import registry
from interp.dataset.tasks.definition import COMPOSITE
from interp.experiments.study.parts import ACCURACY
from interp.report.style import estimate
from interp.runs.data import RunData

_SOMETIMES, _MOSTLY = 0.25, 0.75


def answer(part: str, run: RunData, skills: dict[str, str]) -> str:
    if part == ACCURACY:
        return _accuracy(run.tables["summary"].set_index("query_kind"), skills)
    return registry.report_module(part).answer(run)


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
