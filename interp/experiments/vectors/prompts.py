"""The prompts that vectors are read from, that choose their layers, and that test them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from interp.dataset.catalogue import definition
from interp.dataset.confirmation import FRESH_FOLDS, SCAN_FOLDS
from interp.dataset.episode import Episode
from interp.dataset.sampling.pools import Item
from interp.dataset.sampling.sampler import Sampler
from interp.dataset.single_kind import SingleKind
from interp.dataset.tasks.definition import COMPOSITE
from interp.errors import InterpError
from interp.experiments.vectors.combinations import Weights, usual_sums, weights_of
from interp.experiments.vectors.names import COPY
from interp.experiments.vectors.settings import VectorsSettings


@dataclass(frozen=True)
class Side:
    """The numbers of one kind's episodes, on the scan's words or on the fresh ones."""

    few_shot: range
    shuffled: range
    zero_shot: int
    """It has the queries of all the few-shot ones, in their order."""


class Prompts:
    """All that a run asks.

    Attributes:
        sums: Every vector by its name, as weights on those in `scan`.
        scan: For each vector that is read from prompts.
        fresh: For each of the task's kinds.
        mixed: For each `k`, mixed contexts with the fresh composite queries.
    """

    def __init__(self, settings: VectorsSettings) -> None:
        self._settings, self.task = settings, definition(settings.task)
        self.episodes: list[Episode] = []
        self.warnings: list[str] = []
        self.kinds = list(self.task.shapes)

        sampler = Sampler(self.task, settings)
        own = {kind: SingleKind(sampler, kind) for kind in self.kinds}
        own[COPY] = SingleKind(sampler, self.task.main_kind, copies=True)
        sources = own | self._other_sources(taken=[*own, *self.task.skills.values()])
        names = {skill: kind for kind, skill in self.task.skills.items()}
        names |= {name: name for name in sources}
        sums = [*usual_sums(self.task), *(settings.combine or ())]
        self.sums: dict[str, Weights] = {text: weights_of(text, names) for text in [*own, *sums]}
        used = {name for weights in self.sums.values() for name in weights}
        self._check_all_used(sources, used)

        self.scan = {
            name: self._side(source, SCAN_FOLDS, first_context=0)
            for name, source in sources.items()
            if name in used
        }
        self.fresh = {
            kind: self._side(own[kind], FRESH_FOLDS, settings.contexts) for kind in self.kinds
        }
        self.mixed: dict[int, range] = {}
        if settings.mixed and COMPOSITE in self.kinds:
            groups = self._groups(own[COMPOSITE], FRESH_FOLDS)
            self.mixed = {k: self._mixed(k, groups) for k in settings.mixed_k}

    def _other_sources(self, taken: list[str]) -> dict[str, SingleKind]:
        sources: dict[str, SingleKind] = {}
        own_symbols = self._settings.model_copy(update={"operators": None})
        for task in map(definition, self._settings.other_tasks or ()):
            if task.name in (*taken, *sources):
                raise InterpError(f"Two vectors would be called {task.name}: rename a task.")
            sampler = Sampler(task, own_symbols)
            sources[task.name] = SingleKind(sampler, task.main_kind)
            sources |= {f"{task.name}:{kind}": SingleKind(sampler, kind) for kind in task.shapes}
        return sources

    def _check_all_used(self, sources: dict[str, SingleKind], used: set[str]) -> None:
        used_samplers = [sources[name].sampler for name in used]
        for source in sources.values():
            if source.sampler not in used_samplers:
                raise InterpError(f"combine does not name the task {source.sampler.task.name}.")

    def _side(self, source: SingleKind, folds: Sequence[int], first_context: int) -> Side:
        groups = self._groups(source, folds)
        numbered = list(enumerate(groups, first_context))
        return Side(
            few_shot=self._add(source.few_shot(*group) for group in numbered),
            shuffled=self._add(source.shuffled(*group) for group in numbered),
            zero_shot=self._add([source.zero_shot(list(chain(*groups)))]).start,
        )

    def _groups(self, source: SingleKind, folds: Sequence[int]) -> list[list[Item]]:
        """A context's queries are in no other: without examples, they would be the same prompt."""
        contexts, wanted = self._settings.contexts, self._settings.queries
        stream = source.sampler.pools.queries_in(folds, source.kind, context=0)
        items = list(dict.fromkeys(islice(stream, contexts * wanted)))
        each = len(items) // contexts
        what = f"{source.sampler.task.name} has {len(items)} {source.kind} queries on one side"
        if not each:
            raise InterpError(f"{what} of its split: too few for {contexts} contexts.")
        warning = f"{what} of its split, so each context there has {each} and not {wanted}."
        if each < wanted and warning not in self.warnings:
            self.warnings.append(warning)
        return [items[number * each : (number + 1) * each] for number in range(contexts)]

    def _mixed(self, k: int, groups: list[list[Item]]) -> range:
        sampler = Sampler(self.task, self._settings.model_copy(update={"k": k}))
        return self._add(
            sampler.episode(number, [sampler.case(COMPOSITE, item) for item in items])
            for number, items in enumerate(groups, self._settings.contexts)
        )

    def _add(self, episodes: Iterable[Episode]) -> range:
        first = len(self.episodes)
        self.episodes += episodes
        return range(first, len(self.episodes))
