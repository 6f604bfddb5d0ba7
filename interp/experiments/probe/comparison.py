"""How `compare` lines up the model's accuracy in probe runs."""

import pandas as pd

from interp.report.comparison import Comparison
from interp.runs.data import RunData


def _accuracy(run: RunData) -> pd.DataFrame:
    """A run on a task scores each design apart. One on a user's prompts has only one design."""
    table = run.tables["accuracy"]
    return table.assign(design="own") if run.own_prompts else table


COMPARISON = Comparison(accuracy=_accuracy)
