"""Skills: the single mappings that tasks compose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from interp.dataset.files import word_list
from interp.dataset.numerals import NUMERALS, VALUES

Words = tuple[str, ...]


@dataclass(frozen=True)
class WordSkill:
    """Maps each word by itself to its accepted results, the usual one first."""

    results: Callable[[str], Sequence[str]]


@dataclass(frozen=True)
class PhraseSkill:
    """Maps the words of its operands, taken whole, to one result."""

    result: Callable[..., Words]


Skill = WordSkill | PhraseSkill


def _from_list(name: str) -> WordSkill:
    def look_up(word: str) -> list[str]:
        same_case = str.upper if word.isupper() else str.title if word.istitle() else str.lower
        return [same_case(result) for result in word_list(name).get(word.lower(), ())]

    return WordSkill(look_up)


SKILLS: dict[str, Skill] = {
    "opposition": _from_list("opposites"),
    "past-tense": _from_list("verbs"),
    "capitalization": WordSkill(lambda word: [word.upper()]),
    "plus-one": WordSkill(lambda word: [str(int(word) + 1)]),
    "repetition": PhraseSkill(lambda words: words * 2),
    "swap": PhraseSkill(lambda words: words[::-1]),
    "two-sum": PhraseSkill(lambda a, b: (NUMERALS[VALUES[a[0]] + VALUES[b[0]]],)),
    "two-sum-plus-one": PhraseSkill(lambda a, b: (str(int(a[0]) + int(b[0]) + 1),)),
    "modular": PhraseSkill(lambda a, b: (str(int(a[0]) % int(b[0])),)),
}
