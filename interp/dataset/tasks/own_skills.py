"""Skills from a user's table or function."""

from collections.abc import Callable
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

from interp.dataset.files.tables import Row, read_table
from interp.dataset.tasks.skills import PhraseSkill, Skill, Words, WordSkill
from interp.errors import InterpError


def table_words(path: Path) -> list[str]:
    """The column `input`."""
    rows = read_table(path, [["input"]], ["output", "alternatives"])
    return [_word(row, "input") for row in rows]


def table_skill(path: Path) -> WordSkill:
    """An input in several rows has several accepted outputs, the first being the usual one."""
    results: dict[str, dict[str, None]] = {}
    for row in read_table(path, [["input", "output"]], ["alternatives"]):
        outputs = [_word(row, "output"), *row.several("alternatives")]
        results.setdefault(_word(row, "input"), {}).update(dict.fromkeys(outputs))
    return WordSkill(lambda word: list(results.get(word, ())))


def _word(row: Row, column: str) -> str:
    word = row.filled(column).strip()
    if "\n" in word:
        raise row.error(f"{column} holds a line break, and an answer ends at the first one.")
    return word


def function_skill(name: str, function: Callable[..., Any], operands: int, whole: bool) -> Skill:
    """A user's function as a skill: of each word, or of its operands taken whole.

    It is called once for each input, so that a prompt's steps and answers agree whatever it does.
    """
    takes_phrases = whole or operands > 1

    @cache
    def results(*texts: str) -> list[str]:
        call = f"{name}({', '.join(map(repr, texts))})"
        try:
            returned = function(*texts)
        except Exception as error:
            raise InterpError(
                f"{call} raised {error!r}. A skill should return None where it does not apply."
            ) from error
        if returned is None:
            return []
        answers = returned if isinstance(returned, list | tuple) else [returned]
        if not all(map(_is_answer, answers)) or (takes_phrases and len(answers) > 1):
            raise InterpError(f"{call} should give one line of text, not {returned!r:.60}.")
        return [str(answer).strip() for answer in answers]

    def of_phrases(*phrases: Words) -> Words:
        answers = results(*(" ".join(words) for words in phrases))
        return tuple(answers[0].split()) if answers else ()

    if takes_phrases:
        return PhraseSkill(of_phrases, operands)
    return WordSkill(results)


def _is_answer(value: Any) -> bool:
    if isinstance(value, str):
        return len(value.strip().splitlines()) == 1
    return isinstance(value, Integral) and not isinstance(value, bool)
