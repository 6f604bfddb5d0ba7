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

from interp.dataset import seeded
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
        if fold is None:
            folds = seeded.shuffled(range(FOLDS), self.seed, "folds", kind, context)
            what = f"{kind} queries"
        else:
            folds = [fold]
            what = f"{kind} queries in a fold"
        streams = [filter(keep, self._query_stream(kind, context, number)) for number in folds]
        return self._take(_in_turn(streams), count, what)

    def queries_in(
        self, folds: Sequence[int], kind: str, context: int, keep: Filter = None
    ) -> Iterator[Item]:
        """Every query of a kind in these folds, for one context, from each fold in turn."""
        order = seeded.shuffled(folds, self.seed, "folds", kind, context)
        return _in_turn([filter(keep, self._query_stream(kind, context, fold)) for fold in order])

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
            else:
                useless += 1
                if useless == _PATIENCE:
                    return

    def _take(self, stream: Iterator[Item], count: int, what: str) -> list[Item]:
        """The stream's first `count` distinct items."""
        distinct: dict[Item, None] = {}
        while len(distinct) < count:
            item = next(stream, None)
            if item is None:
                raise self._too_few(len(distinct), count, what)
            distinct[item] = None
        return list(distinct)

    def _too_few(self, available: int, count: int, what: str) -> InterpError:
        advice = self.advice
        if not advice and available == 0:
            advice = " Its lists may be too short, or no answer may need all of an item's skills."
        return InterpError(
            f"{self.task.name} has only {available} distinct {what}, "
            f"and {count} were asked for.{advice}"
        )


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
            for family in families:
                self._family.update(dict.fromkeys(family, family))

    def _places(self) -> list[tuple[str, str]]:
        """Each kind with the name of each of its inputs."""
        return [(kind, name) for kind in self.task.shapes for name in self.task.names(kind)]

    def _families(self, domain: Domain, taken: set[str]) -> list[Family]:
        """The usable words in a random order, less any that overlap with an earlier one."""
        skill_paths = {
            slots
            for shape in self.task.shapes.values()
            for name, slots in leaves(shape)
            if self.task.inputs[name] == domain
        }
        families: dict[frozenset[str], list[str]] = {}
        idle = 0
        for word in seeded.shuffled(domain, self.seed, "split"):
            forms = [self._forms(word, slots) for slots in skill_paths]
            if not all(forms):
                idle += 1
                continue
            shown = frozenset(form.casefold() for form in chain(*forms))
            if shown in families or taken.isdisjoint(shown):
                families.setdefault(shown, []).append(word)
                taken |= shown
        self._explain(domain, sum(map(len, families.values())), idle)
        return [tuple(family) for family in families.values()]

    def _forms(self, word: str, slots: tuple[int, ...]) -> list[str]:
        """The word, and what these skills make of it in turn. Nothing if one does nothing."""
        forms = [word]
        for slot in slots:
            skill = self.task.operators[slot].skill
            if isinstance(skill, WordSkill):
                results = skill.results(forms[-1])
                if not results or forms[-1] in results:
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
        domains = [self.task.inputs[name] for name in self.task.names(kind)]
        with_repeats = self._combine([self._context[domain] for domain in domains], *key, kind)
        return self._items(kind, chain(self._without_repeats(kind, *key), with_repeats), None)

    def _without_repeats(self, kind: str, *key: object) -> Iterator[Words]:
        """Choices that share no word, with each other or with those of another kind."""
        undealt = {
            domain: iter(seeded.shuffled(families, *key))
            for domain, families in self._context.items()
        }
        dealt = {}
        for owner, name in self._places():
            dealt[owner, name] = list(islice(undealt[self.task.inputs[name]], _room(owner)))
        per_input = [dealt[kind, name] for name in self.task.names(kind)]
        for families in zip(*per_input, strict=False):
            yield tuple(family[seeded.number(*key, *family) % len(family)] for family in families)

    def _query_stream(self, kind: str, context: int, fold: int) -> Iterator[Item]:
        pools = [self._folds[self.task.inputs[name]][fold] for name in self.task.names(kind)]
        key = (self.seed, "queries", context, kind, fold)
        return self._items(kind, self._combine(pools, *key), fold)

    def _combine(self, pools: list[list[Family]], *key: object) -> Iterator[Words]:
        """Every choice of a word from each pool, no two of one family, in a random order."""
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
        lot, fold = divmod(seeded.number(self.seed, "split", *sorted(words)), FOLDS)
        return None if lot % 3 == 0 else fold


@lru_cache(maxsize=32)
def split(task: Definition, seed: int) -> Pools:
    """The task's items, divided between contexts and the folds of queries."""
    if task.holds_out_words:
        return WordPools(task, seed)
    return ItemPools(task, seed)


def _in_turn(streams: Sequence[Iterator[Item]]) -> Iterator[Item]:
    """An item from each stream, round after round, until all have ended."""
    for items in zip_longest(*streams):
        for item in items:
            if item is not None:
                yield item


def _room(kind: str) -> int:
    return COMPOSITE_ROOM if kind == COMPOSITE else SIMPLE_ROOM


def _random_product(domains: Sequence[Sequence[str]], *key: object) -> Iterator[Words]:
    """Every choice of one word from each domain, in a random order."""
    for index in seeded.permutation(math.prod(map(len, domains)), *key):
        words = []
        for domain in domains:
            index, place = divmod(index, len(domain))
            words.append(domain[place])
        yield tuple(words)
