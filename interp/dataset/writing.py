"""Writing cases out as the text of examples and queries, in one of the styles."""

from collections.abc import Sequence
from dataclasses import dataclass

from interp.dataset.cases import Case, text_of
from interp.dataset.episode import Chain, Episode, Query, Span
from interp.dataset.expressions import Piece

ARROW, MISSING = " -> ", "???"


@dataclass(frozen=True)
class Writer:
    style: str
    steps: Sequence[int]
    """The task's slots, in the order in which the composite applies them."""

    def episode(self, examples: Sequence[Case], queries: Sequence[Case]) -> Episode:
        """The examples, in order, as a context, and the queries against it."""
        context, spans = "", []
        for number, case in enumerate(examples):
            for text, part in self._example(case):
                spans.append(Span(len(context), len(context) + len(text), number, case.kind, part))
                context += text
        return Episode(context, tuple(map(self._query, queries)), tuple(spans))

    def _question(self, case: Case) -> list[Piece]:
        tag = f"task: {case.kind}\n" if self.style == "tags" else ""
        return [Piece(f"{tag}input: ", "template"), *case.shown(), Piece("\noutput:", "template")]

    def _chain(self, case: Case) -> Chain | None:
        if self.style not in ("cot", "expcot"):
            return None
        stages, full = case.chain(), len(self.steps) + 1
        if len(stages) == full:
            return Chain(tuple(stages), full - 1, numbered=self.style == "expcot")
        if self.style == "cot":
            return None
        # A simple example is a composite one with every step but its own missing.
        (slot,) = case.active
        before = self.steps.index(slot)
        padded = [(MISSING,)] * before + stages + [(MISSING,)] * (full - before - 2)
        return Chain(tuple(padded), before + 1, numbered=True)

    def _example(self, case: Case) -> list[Piece]:
        chain = self._chain(case) or Chain((case.answers(),), 0, numbered=False)
        pieces = self._question(case)
        for index, (text, *_) in enumerate(chain.steps):
            pieces.append(Piece(before_step(chain, index), "template"))
            pieces.append(Piece(text, "template" if text == MISSING else "answer"))
        return [*pieces, Piece("\n\n", "template")]

    def _query(self, case: Case) -> Query:
        return Query(
            text=text_of(self._question(case)),
            kind=case.kind,
            answers=case.answers(),
            skill_answers=case.skill_answers(),
            other_answers=case.other_answers(),
            chain=self._chain(case),
            items=case.item.words,
            fold=case.item.fold,
        )


def before_step(chain: Chain, index: int) -> str:
    return (ARROW if index else " ") + (f"Step{index + 1}: " if chain.numbered else "")


def around_answer(query: Query) -> tuple[str, str]:
    """What a right output holds before its final answer, and after it on the same line."""
    if (chain := query.chain) is None:
        return " ", ""
    steps = [before_step(chain, index) + step[0] for index, step in enumerate(chain.steps)]
    at = chain.answer_step
    return "".join(steps[:at]) + before_step(chain, at), "".join(steps[at + 1 :])
