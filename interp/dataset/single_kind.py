"""Prompts of one kind with no operators, in which only the examples say what to do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from interp.dataset import seeded
from interp.dataset.episode import Episode
from interp.dataset.sampling.cases import Case
from interp.dataset.sampling.pools import Item
from interp.dataset.sampling.sampler import Sampler
from interp.dataset.sampling.writing import Writer
from interp.dataset.tasks.expressions import Piece


@dataclass(frozen=True, kw_only=True)
class _Bare(Case):
    """A case that shows only its words. Its outputs are classed as the full one's."""

    full: Case
    outputs: tuple[str, ...]

    def shown(self) -> list[Piece]:
        return [Piece(_words(self.full), "operand")]

    def answers(self) -> tuple[str, ...]:
        return self.outputs

    def skill_answers(self) -> dict[str, tuple[str, ...]]:
        return self.full.skill_answers()

    def other_answers(self) -> dict[str, tuple[str, ...]]:
        return self.full.other_answers()


@dataclass(frozen=True)
class SingleKind:
    sampler: Sampler
    kind: str
    copies: bool = False
    """Whether each output is its input, in place of the kind's answer."""

    def zero_shot(self, queries: Sequence[Item]) -> Episode:
        """With no context."""
        return self._episode([], queries)

    def few_shot(self, context: int, queries: Sequence[Item]) -> Episode:
        """After `k` examples."""
        return self._episode(self._examples(context), queries)

    def shuffled(self, context: int, queries: Sequence[Item]) -> Episode:
        """After the same examples, each with another one's output."""
        examples = self._examples(context)
        cycle = seeded.shuffled(range(len(examples)), self.sampler.settings.seed, "cycle", context)
        donors = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
        moved = [
            replace(example, outputs=examples[donors[number]].outputs)
            for number, example in enumerate(examples)
        ]
        return self._episode(moved, queries)

    def _examples(self, context: int) -> list[_Bare]:
        items = self.sampler.pools.examples(self.kind, self.sampler.settings.k, context)
        return list(map(self._bare, items))

    def _bare(self, item: Item) -> _Bare:
        full = self.sampler.case(self.kind, item)
        outputs = (_words(full),) if self.copies else full.answers()
        return _Bare(full.kind, item, full.operators, full.active, full=full, outputs=outputs)

    def _episode(self, examples: Sequence[Case], queries: Sequence[Item]) -> Episode:
        writer = Writer("vanilla", steps=(), template=self.sampler.task.template)
        return writer.episode(examples, list(map(self._bare, queries)))


def _words(case: Case) -> str:
    return " ".join(piece.text for piece in case.shown() if piece.part == "operand")
