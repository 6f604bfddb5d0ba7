"""Choosing layers, or heads: `all`, `15,17,19`, `10-20`, `-1`, or the same as Python values."""

import operator
import re
from collections.abc import Iterable
from typing import SupportsIndex

from interp.errors import InterpError

LayerChoice = str | SupportsIndex | Iterable[SupportsIndex]

_RANGE = re.compile(r"\s*(-?\d+)\s*(?:-\s*(-?\d+)\s*)?")


def layer_text(choice: LayerChoice, what: str = "layer") -> str:
    """Check a choice's spelling, but not its range.

    Args:
        choice: Text, a number or several numbers.
        what: "layer" or "head", for the error.

    Returns:
        The choice as the command line spells it.
    """
    if not isinstance(choice, str):
        values = choice if isinstance(choice, Iterable) else [choice]
        try:
            choice = ",".join(str(operator.index(value)) for value in values)
        except TypeError:
            choice = repr(choice)
    if choice != "all" and not all(_RANGE.fullmatch(part) for part in choice.split(",")):
        raise InterpError(f"Bad {what}s {choice!r}: write all, 15,17,19, 10-20 or -1.")
    return choice


def pick_layers(choice: LayerChoice, n_layers: int, what: str = "layer") -> list[int]:
    """List the chosen layers, or heads.

    Args:
        choice: Ranges include both ends, and -1 is the last layer.
        n_layers: How many the model has.
        what: "layer" or "head", for the errors.

    Returns:
        Their numbers, in ascending order.
    """
    text = layer_text(choice, what)
    if text == "all":
        return list(range(n_layers))
    picked: set[int] = set()
    for first, last in _RANGE.findall(text):
        start = _resolve(int(first), n_layers, what)
        stop = _resolve(int(last), n_layers, what) if last else start
        if start > stop:
            raise InterpError(f"Bad {what}s {text!r}: the range {first}-{last} runs backwards.")
        picked.update(range(start, stop + 1))
    return sorted(picked)


def _resolve(layer: int, n_layers: int, what: str) -> int:
    if not -n_layers <= layer < n_layers:
        raise InterpError(
            f"{what.title()} {layer} is out of range: the model has {n_layers} {what}s, "
            f"0 to {n_layers - 1}."
        )
    return layer % n_layers
