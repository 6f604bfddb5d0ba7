"""An item as one example or query poses it: what it shows, and what could be answered."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from interp.dataset import limits
from interp.dataset.sampling.pools import Item
from interp.dataset.tasks.definition import COMPOSITE
from interp.dataset.tasks.expressions import (
    Application,
    Expression,
    Operator,
    Piece,
    TooManyAnswers,
    evaluate,
    leaves,
    reduce,
    render,
    slots_in,
    step_order,
)
from interp.dataset.tasks.skills import PhraseSkill, Skill, WordSkill

# Half-done answers multiply with the words of an item, and each is written into its record.
_MOST_PARTIAL = 2000


@dataclass(frozen=True)
class Case:
    """An item with the operators that it is written with, and the skills that apply to it."""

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
        """The input as the prompt writes it."""
        if self.irrelevant and self.ablate == "operator":
            return render(self._wrapped(), [self.irrelevant])
        return render(self.item.expression, self.operators)

    def answers(self) -> tuple[str, ...]:
        """Every accepted answer, the usual one first."""
        if self.irrelevant and self.ablate == "content":
            return _texts(self._wrapped(), [self.irrelevant], [0])
        return _texts(self.item.expression, self.operators, self.active)

    def chain(self) -> list[tuple[str, ...]]:
        """The input, then what is left after each skill, each with its accepted variants."""
        stages = [[self.item.expression]]
        for slot in step_order(self.item.expression):
            applied = slot in self.active
            reduced = []
            for expression in stages[-1]:
                reduced += reduce(expression, self.operators, slot, applied)
            stages.append(reduced)
        steps = []
        for stage in stages:
            variants = [text_of(render(expression, self.operators)) for expression in stage]
            steps.append(tuple(dict.fromkeys(variants)))
        return steps

    def skill_answers(self) -> dict[str, tuple[str, ...]]:
        """What each skill alone would give, under the name of its kind."""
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
        classed = set(_texts(whole, self.operators, slots))
        for answers in (others | self.skill_answers()).values():
            classed.update(answers)
        others["partial"] = tuple(text for text in self._half_done(whole) if text not in classed)
        return others

    def _half_done(self, whole: Expression) -> list[str]:
        """The answers with any words left unchanged; or where those are too many, with one."""
        try:
            return self._leaving(whole, None, _MOST_PARTIAL)
        except TooManyAnswers:
            forms = [self._forms(word) for word, _ in leaves(whole)]
            texts = [
                text for words in forms for text in self._leaving(whole, words, limits.ANSWERS)
            ]
            return list(dict.fromkeys(texts))

    def _leaving(self, whole: Expression, words: Collection[str] | None, most: int) -> list[str]:
        """With these words free to stay unchanged, or all. With the phrase skills, and without."""
        slots = slots_in(whole)
        lax = [
            replace(operator, skill=_optional(operator.skill, words)) for operator in self.operators
        ]
        word_slots = [slot for slot in slots if isinstance(self.operators[slot].skill, WordSkill)]
        results = evaluate(whole, lax, slots, most)
        if len(word_slots) < len(slots):
            results += evaluate(whole, lax, word_slots, most)
        return list(dict.fromkeys(map(" ".join, results)))

    def _forms(self, word: str) -> set[str]:
        """The word, and all that the skills can make of it on the way."""
        forms = {word}
        for slot in step_order(self.composite or self.item.expression):
            skill = self.operators[slot].skill
            if isinstance(skill, WordSkill):
                forms.update([result for form in forms for result in skill.results(form)])
        return forms

    def _wrapped(self) -> Expression:
        """The item's words as the operand of slot 0, where an ablation puts its irrelevant task."""
        words = tuple(word for word, _ in leaves(self.item.expression))
        return (Application(slot=0, operands=(words,)),)


def text_of(pieces: Sequence[Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _texts(
    expression: Expression, operators: Sequence[Operator], active: Collection[int]
) -> tuple[str, ...]:
    return tuple(map(" ".join, evaluate(expression, operators, active)))


def _optional(skill: Skill, words: Collection[str] | None) -> Skill:
    """The skill, free to leave these words as they are, or any."""
    if isinstance(skill, PhraseSkill):
        return skill

    def results(word: str) -> list[str]:
        may_stay = words is None or word in words
        return [*skill.results(word), word] if may_stay else list(skill.results(word))

    return WordSkill(results)
