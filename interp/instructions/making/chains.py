"""Chains of skills over a short list of words, and which of them really are of their order."""

from collections.abc import Callable
from functools import cache
from itertools import permutations
from typing import NamedTuple, cast

from interp.dataset.tasks.skills import SKILLS, PhraseSkill, Words, WordSkill

SkillChain = tuple[str, ...]
Shape = tuple[str, ...]
"""The class of each word of an input."""


class Word(NamedTuple):
    """A word without its spelling, which is all that is needed to tell what a chain does."""

    place: int
    """Where it stood in the input."""
    word_class: str
    changed: bool = False
    """Whether the skill of its class has been applied to it."""
    capitals: bool = False


State = tuple[Word, ...]

# Every input holds the same classes, so that it says nothing of its instruction.
SHAPES: list[Shape] = sorted(
    set(permutations(["verb", "verb", "adjective", "adjective", "number"]))
)

# The class of word that each of these skills changes.
_CHANGES = {"past-tense": "verb", "opposition": "adjective", "plus-one": "number"}
# How many words, from the first, each of these puts in capitals. None is all.
_CAPITALS = {"capitalization": None, "first-capital": 1}
_MOVES: dict[str, Callable[..., tuple]] = {
    "swap": cast(PhraseSkill, SKILLS["swap"]).result,
    "repetition": cast(PhraseSkill, SKILLS["repetition"]).result,
    "rotation": lambda words: (*words[1:], words[0]),
    "exchange": lambda words: (words[1], words[0], *words[2:]),
    "drop-last": lambda words: words[:-1],
}
NAMES = (*_CHANGES, *_CAPITALS, *_MOVES)
_SKILL_OF_CLASS = {
    word_class: cast(WordSkill, SKILLS[name]) for name, word_class in _CHANGES.items()
}


def answer(chain: SkillChain, shape: Shape, words: Words) -> Words:
    """What the chain makes of an input, whose words are of the classes in `shape`."""
    spelt = []
    for word in _outcome(chain, shape):
        text = words[word.place]
        if word.changed:
            text = _SKILL_OF_CLASS[word.word_class].results(text)[0]
        spelt.append(text.upper() if word.capitals else text)
    return tuple(spelt)


@cache
def chains(order: int) -> dict[SkillChain, list[Shape]]:
    """Each chain of different skills, with the inputs on which no shorter one gives its answer.

    Capitals for the first word and then for all are one step; so are a change to a word and its
    removal.
    """
    fitting = {}
    for chain in permutations(NAMES, order):
        shapes = [
            shape for shape in SHAPES if _outcome(chain, shape) not in _reached(shape, order - 1)
        ]
        if shapes:
            fitting[chain] = shapes
    return fitting


def effect(chain: SkillChain) -> tuple[State, ...]:
    """Equal for chains that do the same, such as two steps that commute, in either order."""
    return tuple(_outcome(chain, shape) for shape in SHAPES)


@cache
def _outcome(chain: SkillChain, shape: Shape) -> State:
    if not chain:
        return tuple(Word(place, word_class) for place, word_class in enumerate(shape))
    return _step(chain[-1], _outcome(chain[:-1], shape))


@cache
def _reached(shape: Shape, steps: int) -> frozenset[State]:
    """What at most `steps` skills can make of an input, even by using one twice."""
    if steps == 0:
        return frozenset([_outcome((), shape)])
    before = _reached(shape, steps - 1)
    return before | {_step(name, state) for state in before for name in NAMES}


@cache
def _step(name: str, state: State) -> State:
    if name in _MOVES:
        return _MOVES[name](state)
    if name in _CHANGES:
        return tuple(
            word._replace(changed=True) if word.word_class == _CHANGES[name] else word
            for word in state
        )
    count = _CAPITALS[name] or len(state)
    raised = tuple(word._replace(capitals=word.word_class != "number") for word in state[:count])
    return raised + state[count:]
