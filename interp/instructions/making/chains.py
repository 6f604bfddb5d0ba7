"""Chains of skills over a short list of words, and which of them really are of their order."""

from collections.abc import Callable
from functools import cache
from itertools import permutations

from interp.dataset.tasks.skills import SKILLS, PhraseSkill, Words, WordSkill

Chain = tuple[str, ...]
Shape = tuple[str, ...]
"""The class of each word of an input."""
Item = tuple[int, str, bool, bool]
"""A word without its spelling: its place in the input, its class, if changed, if in capitals."""
State = tuple[Item, ...]

# Every input holds the same classes, so that it says nothing of its instruction.
SHAPES: list[Shape] = sorted(
    set(permutations(["verb", "verb", "adjective", "adjective", "number"]))
)

_CHANGES = {"past-tense": "verb", "opposition": "adjective", "plus-one": "number"}
_CAPITALS = {"capitalization": None, "first-capital": 1}
_MOVES: dict[str, Callable[..., tuple]] = {
    **{n: s.result for n in ("swap", "repetition") if isinstance(s := SKILLS[n], PhraseSkill)},
    "rotation": lambda items: (*items[1:], items[0]),
    "exchange": lambda items: (items[1], items[0], *items[2:]),
    "drop-last": lambda items: items[:-1],
}
NAMES = (*_CHANGES, *_CAPITALS, *_MOVES)


def answer(chain: Chain, shape: Shape, words: Words) -> Words:
    skills = {kind: s for n, kind in _CHANGES.items() if isinstance(s := SKILLS[n], WordSkill)}
    spelt = [
        (skills[kind].results(words[place])[0] if changed else words[place], capitals)
        for place, kind, changed, capitals in _outcome(chain, shape)
    ]
    return tuple(word.upper() if capitals else word for word, capitals in spelt)


@cache
def chains(order: int) -> dict[Chain, list[Shape]]:
    """Each chain of different skills, with the inputs on which no shorter one gives its answer.

    Capitals for the first word and then for all are one step; so are a change to a word and its
    removal.
    """
    shapes = {
        chain: [s for s in SHAPES if _outcome(chain, s) not in _reached(s, order - 1)]
        for chain in permutations(NAMES, order)
    }
    return {chain: fitting for chain, fitting in shapes.items() if fitting}


def effect(chain: Chain) -> tuple[State, ...]:
    """Equal for chains that do the same, such as two steps that commute, in either order."""
    return tuple(_outcome(chain, shape) for shape in SHAPES)


@cache
def _outcome(chain: Chain, shape: Shape) -> State:
    if not chain:
        return tuple((place, kind, False, False) for place, kind in enumerate(shape))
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
        return tuple((p, kind, was or kind == _CHANGES[name], up) for p, kind, was, up in state)
    count = _CAPITALS[name] or len(state)
    raised = tuple((p, kind, was, kind != "number") for p, kind, was, _ in state[:count])
    return raised + state[count:]
