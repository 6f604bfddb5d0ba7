"""Which items a context may show, and which a query may ask.

The seed alone makes the split, and each kind draws from a stream of its own. So queries do not
depend on k, and a context with few examples is part of the context with more.
"""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, combinations, islice, zip_longest

from interp.dataset import seeded as chance
from interp.dataset.tasks.definition import COMPOSITE, Definition
from interp.dataset.tasks.expressions import Expression, bind, evaluate, leaves, slots_in
from interp.dataset.tasks.skills import Words, WordSkill
from interp.errors import InterpError

FOLDS = 5
# Up to these numbers of examples, no word occurs in two examples of a context.
SIMPLE_ROOM, COMPOSITE_ROOM = 30, 10
# After this many useless items in a row, the rest of perhaps billions are not tried.
_PATIENCE = 5000

Family = Words
"""Words that must stay on one side of a split, because each is the other's answer."""
Domain = tuple[str, ...]


@dataclass(frozen=True)
class Item:
    """One input, before it is written out."""

    expression: Expression
    words: Words
    fold: int | None
    """None for an item of the context pool."""


Filter = Callable[[Item], bool] | None


class Pools(ABC):
    """A task's items, split for one seed into a context pool and folds of queries."""

    def __init__(self, task: Definition, seed: int) -> None:
        self.task, self.seed = task, seed
        self.advice = ""
        """Why items may be fewer than expected."""

    def examples(self, kind: str, count: int, context: int, keep: Filter = None) -> list[Item]:
        """The first `count` examples of a kind for one context."""
        stream = filter(keep, self._example_stream(kind, context))
        return self._take(stream, count, f"{kind} examples")

    def queries(
        self, kind: str, count: int, context: int, fold: int | None = None, keep: Filter = None
    ) -> list[Item]:
        """The first `count` queries of a kind for one context, from `fold` or from each in turn."""
        every = chance.shuffled(range(FOLDS), self.seed, "folds", kind, context)
        streams = [
            filter(keep, self._query_stream(kind, context, each))
            for each in (every if fold is None else [fold])
        ]
        in_turn = filter(None, chain.from_iterable(zip_longest(*streams)))
        return self._take(in_turn, count, f"{kind} queries{'' if fold is None else ' in a fold'}")

    @abstractmethod
    def _example_stream(self, kind: str, context: int) -> Iterator[Item]: ...

    @abstractmethod
    def _query_stream(self, kind: str, context: int, fold: int) -> Iterator[Item]: ...

    def _items(self, kind: str, choices: Iterable[Words], fold: int | None) -> Iterator[Item]:
        """The choices of words whose answer needs every one of the kind's skills."""
        shape, operators = self.task.shapes[kind], self.task.operators
        names, slots = self.task.names(kind), slots_in(shape)
        fewer = [subset for size in range(len(slots)) for subset in combinations(slots, size)]
        useless = 0
        for words in choices:
            expression = bind(shape, dict(zip(names, words, strict=True)))
            answers = set(evaluate(expression, operators, slots))
            if answers and all(
                answers.isdisjoint(evaluate(expression, operators, subset)) for subset in fewer
            ):
                useless = 0
                yield Item(expression, words, fold)
            elif (useless := useless + 1) == _PATIENCE:
                return

    def _take(self, stream: Iterable[Item], count: int, what: str) -> list[Item]:
        distinct: dict[Item, None] = {}
        stream = iter(stream)
        while len(distinct) < count and (item := next(stream, None)):
            distinct[item] = None
        if len(distinct) < count:
            none = " Its lists may be too short, or no answer may need all of an item's skills."
            raise InterpError(
                f"{self.task.name} has only {len(distinct)} distinct {what}, "
                f"and {count} were asked for.{self.advice or none * (not distinct)}"
            )
        return list(distinct)


class WordPools(Pools):
    """No word, in an input or its answer, occurs in two pools or two folds."""

    def __init__(self, task: Definition, seed: int) -> None:
        super().__init__(task, seed)
        self._context: dict[Domain, list[Family]] = {}
        self._folds: dict[Domain, list[list[Family]]] = {}
        self._family: dict[str, Family] = {}
        taken: set[str] = set()
        for domain in dict.fromkeys(task.inputs.values()):
            families = self._families(domain, taken)
            room = sum(_room(kind) for kind, name in self._places() if task.inputs[name] == domain)
            room = min(room, len(families) // 2)  # A user's short list must leave some queries.
            self._context[domain] = families[:room]
            self._folds[domain] = [families[room + fold :: FOLDS] for fold in range(FOLDS)]
            self._family.update((word, family) for family in families for word in family)

    def _places(self) -> list[tuple[str, str]]:
        return [(kind, name) for kind in self.task.shapes for name in self.task.names(kind)]

    def _families(self, domain: Domain, taken: set[str]) -> list[Family]:
        """The usable words in a random order, less any that overlap with an earlier one."""
        paths = {
            slots
            for shape in self.task.shapes.values()
            for name, slots in leaves(shape)
            if self.task.inputs[name] == domain
        }
        families: dict[frozenset[str], list[str]] = {}
        idle = 0
        for word in chance.shuffled(domain, self.seed, "split"):
            forms = [self._forms(word, slots) for slots in paths]
            if not all(forms):
                idle += 1
                continue
            shown = frozenset(each.casefold() for each in chain(*forms))
            if shown in families or taken.isdisjoint(shown):
                families.setdefault(shown, []).append(word)
                taken |= shown
        self._explain(domain, sum(map(len, families.values())), idle)
        return [tuple(family) for family in families.values()]

    def _forms(self, word: str, slots: tuple[int, ...]) -> list[str]:
        """The word, and what these skills make of it in turn. Nothing if one does nothing."""
        forms = [word]
        for skill in (self.task.operators[slot].skill for slot in slots):
            if isinstance(skill, WordSkill):
                if not (results := skill.results(forms[-1])) or forms[-1] in results:
                    return []
                forms.append(results[0])
            elif not skill.rearranges:
                break
        return forms

    def _explain(self, domain: Domain, usable: int, idle: int) -> None:
        """Say so when most of a list is dropped, which its author would not expect."""
        if 3 * usable >= len(domain):  # Of consecutive numbers, plus-one leaves about 43%.
            return
        name = next(name for name, words in self.task.inputs.items() if words == domain)
        cause = "a skill has no output for the others, or leaves them unchanged."
        if 2 * idle < len(domain) - usable:
            cause = 'the others share an answer or a word with these. hold_out = "items" allows it.'
        note = f"Only {usable} of the {len(domain)} words of the input {name} are used: {cause}"
        self.advice += f" {note}"
        if usable:
            warnings.warn(f"{self.task.name}: {note}", stacklevel=2)

    def _example_stream(self, kind: str, context: int) -> Iterator[Item]:
        key = (self.seed, "examples", context)
        decks = {
            domain: iter(chance.shuffled(families, *key))
            for domain, families in self._context.items()
        }
        hands = {
            (owner, name): list(islice(decks[self.task.inputs[name]], _room(owner)))
            for owner, name in self._places()
        }
        fresh = (
            tuple(family[chance.number(*key, *family) % len(family)] for family in families)
            for families in zip(
                *(hands[kind, name] for name in self.task.names(kind)), strict=False
            )
        )
        pools = [self._context[self.task.inputs[name]] for name in self.task.names(kind)]
        return self._items(kind, chain(fresh, self._combine(pools, *key, kind)), None)

    def _query_stream(self, kind: str, context: int, fold: int) -> Iterator[Item]:
        pools = [self._folds[self.task.inputs[name]][fold] for name in self.task.names(kind)]
        key = (self.seed, "queries", context, kind, fold)
        return self._items(kind, self._combine(pools, *key), fold)

    def _combine(self, pools: list[list[Family]], *key: object) -> Iterator[Words]:
        for words in _random_product([list(chain(*pool)) for pool in pools], *key):
            if len({self._family[word] for word in words}) == len(words):
                yield words


class ItemPools(Pools):
    """For arithmetic, where numbers must recur: no set of operands occurs in two pools."""

    def _example_stream(self, kind: str, context: int) -> Iterator[Item]:
        return self._stream(kind, context, None)

    def _query_stream(self, kind: str, context: int, fold: int) -> Iterator[Item]:
        return self._stream(kind, context, fold)

    def _stream(self, kind: str, context: int, fold: int | None) -> Iterator[Item]:
        domains = [self.task.inputs[name] for name in self.task.names(kind)]
        choices = _random_product(domains, self.seed, context, kind, fold)
        return self._items(kind, (words for words in choices if self._fold(words) == fold), fold)

    def _fold(self, words: Words) -> int | None:
        # Sorted, so that `3 @ 4` in the context rules out `4 @ 3` as a query.
        lot, fold = divmod(chance.number(self.seed, "split", *sorted(words)), FOLDS)
        return None if lot % 3 == 0 else fold


@lru_cache(maxsize=32)
def split(task: Definition, seed: int) -> Pools:
    return (WordPools if task.holds_out_words else ItemPools)(task, seed)


def _room(kind: str) -> int:
    return COMPOSITE_ROOM if kind == COMPOSITE else SIMPLE_ROOM


def _random_product(domains: Sequence[Sequence[str]], *key: object) -> Iterator[Words]:
    """Every choice of one word from each domain, in a random order."""
    for index in chance.permutation(math.prod(map(len, domains)), *key):
        words = []
        for domain in domains:
            index, place = divmod(index, len(domain))
            words.append(domain[place])
        yield tuple(words)
