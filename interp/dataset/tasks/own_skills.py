"""Skills from a user's table or function."""

from collections.abc import Callable
from functools import cache
from typing import Any

from interp.dataset.tasks.pairs import Pairs, is_answer
from interp.dataset.tasks.skills import PhraseSkill, Skill, Words, WordSkill
from interp.errors import InterpError


def table_skill(pairs: Pairs) -> WordSkill:
    """It applies to the table's inputs, and to no other word."""
    return WordSkill(lambda word: list(pairs.get(word, ())))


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
        if not all(map(is_answer, answers)) or (takes_phrases and len(answers) > 1):
            raise InterpError(f"{call} should give one line of text, not {returned!r:.60}.")
        return [str(answer).strip() for answer in answers]

    def of_phrases(*phrases: Words) -> Words:
        answers = results(*(" ".join(words) for words in phrases))
        return tuple(answers[0].split()) if answers else ()

    if takes_phrases:
        return PhraseSkill(of_phrases, operands)
    return WordSkill(results)
