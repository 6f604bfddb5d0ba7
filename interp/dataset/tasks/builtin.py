"""The word lists and task definitions that ship with the package."""

import csv
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel holds the data inside the package; a checkout keeps it beside the package.
DATA = _PACKAGE / "data" if (_PACKAGE / "data" / "tasks").is_dir() else _PACKAGE.parent / "data"


@cache
def word_list(name: str) -> dict[str, tuple[str, ...]]:
    """Each word of a list, with its accepted outputs, the usual one first."""
    outputs = {}
    with (DATA / "words" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            cells = [row.get("output"), *row.get("alternatives", "").split("|")]
            outputs[row["input"]] = tuple(cell for cell in cells if cell)
    return outputs
