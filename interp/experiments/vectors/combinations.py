"""Sums of vectors, written as `simple1 + 0.5*simple2 - copy`."""

import re
from collections.abc import Mapping

from interp.dataset.tasks.definition import COMPOSITE, Definition
from interp.errors import InterpError, unknown
from interp.experiments.vectors.names import COPY

Weights = dict[str, float]
"""By the name of a vector that is read from prompts."""

# Tasks' names hold + and -, so a sign needs a space on both sides.
_SIGN = re.compile(r"\s+([-+−])\s+")
_TERM = re.compile(r"(?:(\d{1,6}(?:\.\d+)?)\s*\*\s*)?(.*)", re.DOTALL)


def usual_sums(task: Definition) -> list[str]:
    """The skills' sum, and the same with their common part counted once."""
    if COMPOSITE not in task.shapes:
        return []
    plain, surplus = " + ".join(task.simple_kinds), len(task.simple_kinds) - 1
    copies = COPY if surplus == 1 else f"{surplus}*{COPY}"
    return [plain, f"{plain} - {copies}"]


def weights_of(text: str, names: Mapping[str, str]) -> Weights:
    """Read a sum. `names` has the vector that each possible term stands for."""
    pieces = ["+", *_SIGN.split(text.strip())]
    weights: Weights = {}
    for sign, term in zip(pieces[::2], pieces[1::2], strict=True):
        factor, name = _TERM.findall(term)[0]
        if name not in names:
            raise InterpError(
                f"In {text!r:.80}: {unknown('vector', name, names)} Put spaces around + and -."
            )
        weight = float(factor or 1) * (1 if sign == "+" else -1)
        weights[names[name]] = weights.get(names[name], 0) + weight
    return weights
