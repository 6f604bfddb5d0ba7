"""A table of inputs and their accepted outputs, from a file or from a mapping."""

from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from interp.dataset import limits
from interp.dataset.files.rows import Row
from interp.dataset.files.tables import read_table
from interp.dataset.labels import real_text
from interp.errors import InterpError

Source = Path | Mapping[Any, Any]
Pairs = dict[str, tuple[str, ...]]
"""An input in several rows has several accepted outputs, the first being the usual one."""


def read_pairs(source: Source, folder: Path) -> Pairs:
    """A file is looked for from `folder`."""
    if not isinstance(source, Path):
        return _from_mapping(source)
    outputs: dict[str, dict[str, None]] = {}
    for row in read_table(folder / source.expanduser(), [["input", "output"]], ["alternatives"]):
        accepted = [_word(row, "output"), *row.several("alternatives")]
        outputs.setdefault(_word(row, "input"), {}).update(dict.fromkeys(accepted))
    return {word: tuple(accepted) for word, accepted in outputs.items()}


def read_inputs(source: Source, folder: Path) -> list[str]:
    """The inputs alone, so a file needs no outputs."""
    if not isinstance(source, Path):
        return list(_from_mapping(source))
    rows = read_table(folder / source.expanduser(), [["input"]], ["output", "alternatives"])
    return [_word(row, "input") for row in rows]


def is_answer(value: Any) -> bool:
    """Whether it is one line of text, or a whole number."""
    if isinstance(value, str):
        return len(value.strip().splitlines()) == 1
    return isinstance(value, Integral) and not isinstance(value, bool)


def _word(row: Row, column: str) -> str:
    word = row.filled(column).strip()
    if "\n" in word:
        raise row.error(f"{column} holds a line break, and an answer ends at the first one.")
    return word


def _from_mapping(mapping: Mapping[Any, Any]) -> Pairs:
    if not 0 < len(mapping) <= limits.ROWS:
        raise InterpError(f"A table takes 1 to {limits.ROWS:,} inputs, not {len(mapping):,}.")
    pairs: Pairs = {}
    for given, answers in mapping.items():
        listed = answers if isinstance(answers, list | tuple) else [answers]
        if not listed or not all(map(is_answer, [given, *listed])):
            raise InterpError(
                f"Bad entry {given!r:.40}: {answers!r:.40}. An input and each of its outputs "
                "should be one line of text."
            )
        word, *accepted = (real_text(str(text).strip(), "A word") for text in (given, *listed))
        pairs[word] = tuple(dict.fromkeys([*pairs.get(word, ()), *accepted]))
    return pairs
