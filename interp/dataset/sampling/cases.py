"""An item as one example or query poses it: what it shows, and what could be answered."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from interp.dataset.sampling.pools import Item
from interp.dataset.tasks.definition import COMPOSITE
from interp.dataset.tasks.expressions import (
    Apply,
    Expression,
    Operator,
    Piece,
    evaluate,
    leaves,
    reduce,
    render,
    slots_in,
    step_order,
)
from interp.dataset.tasks.skills import PhraseSkill, WordSkill


@dataclass(frozen=True)
class Case:
    kind: str
    item: Item
    operators: Sequence[Operator]
    active: frozenset[int]
    """The slots whose skills give the answer."""
    composite: Expression | None = None
    """The composite input on the same words, where the task has one."""
    ablate: str = "none"
    irrelevant: Operator | None = None
    """The task that lends its operator or its answers under an ablation."""

    def shown(self) -> list[Piece]:
        if self.irrelevant and self.ablate == "operator":
            return render(self._wrapped(), [self.irrelevant])
        return render(self.item.expression, self.operators)

    def answers(self) -> tuple[str, ...]:
        if self.irrelevant and self.ablate == "content":
            return _texts(self._wrapped(), [self.irrelevant], [0])
        return _texts(self.item.expression, self.operators, self.active)

    def chain(self) -> list[tuple[str, ...]]:
        """The input, then what is left after each skill, each with its accepted variants."""
        stages = [[self.item.expression]]
        for slot in step_order(self.item.expression):
            applied = slot in self.active
            stages.append([r for e in stages[-1] for r in reduce(e, self.operators, slot, applied)])
        return [
            tuple(dict.fromkeys(text_of(render(each, self.operators)) for each in stage))
            for stage in stages
        ]

    def skill_answers(self) -> dict[str, tuple[str, ...]]:
        whole = self.composite or self.item.expression
        return {
            f"simple{slot + 1}": _texts(whole, self.operators, [slot])
            for slot in sorted(slots_in(whole))
        }

    def other_answers(self) -> dict[str, tuple[str, ...]]:
        """The composite's answer, copies of the input, and answers that are half done."""
        whole = self.composite or self.item.expression
        slots, others = slots_in(whole), {}
        if self.kind == COMPOSITE:
            others[COMPOSITE] = self.answers()
        elif self.composite:
            others[COMPOSITE] = _texts(whole, self.operators, slots)
        words = " ".join(word for word, _ in leaves(whole))
        copies = [words, text_of(self.shown()), *_texts(whole, self.operators, [])]
        others["copy"] = tuple(dict.fromkeys(copies))
        named = {a for each in (others | self.skill_answers()).values() for a in each}
        named.update(_texts(whole, self.operators, slots))
        lax = [replace(each, skill=_optional(each.skill)) for each in self.operators]
        kept = [slot for slot in slots if isinstance(self.operators[slot].skill, WordSkill)]
        tries = (a for active in (slots, kept) for a in _texts(whole, lax, active))
        others["partial"] = tuple(each for each in dict.fromkeys(tries) if each not in named)
        return others

    def _wrapped(self) -> Expression:
        return (Apply(0, (tuple(word for word, _ in leaves(self.item.expression)),)),)


def text_of(pieces: Sequence[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _texts(
    expression: Expression, operators: Sequence[Operator], active: Collection[int]
) -> tuple[str, ...]:
    return tuple(map(" ".join, evaluate(expression, operators, active)))


def _optional(skill: WordSkill | PhraseSkill) -> WordSkill | PhraseSkill:
    """The skill, free to leave any word as it is."""
    if isinstance(skill, PhraseSkill):
        return skill
    return WordSkill(lambda word: [*skill.results(word), word])
