"""Writing cases out as the text of examples and queries, in one of the styles."""

from collections.abc import Sequence
from dataclasses import dataclass

from interp.dataset.episode import Chain, Episode, Query
from interp.dataset.labels import Span
from interp.dataset.sampling.cases import Case, text_of
from interp.dataset.tasks.definition import Template
from interp.dataset.tasks.expressions import Piece
from interp.errors import InterpError

ARROW, MISSING = " -> ", "???"


@dataclass(frozen=True)
class Writer:
    """Writes cases with a task's template, in one style."""

    style: str
    steps: Sequence[int]
    """The task's slots, in the order in which the composite applies them."""
    template: Template

    def episode(self, examples: Sequence[Case], queries: Sequence[Case]) -> Episode:
        """The examples, in order, as a context, and the queries against it."""
        context, spans = "", []
        for number, case in enumerate(examples):
            for text, part in self._example(case):
                if not text:
                    continue
                spans.append(Span(len(context), len(context) + len(text), number, case.kind, part))
                context += text
        return Episode(context, tuple(map(self._query, queries)), tuple(spans))

    def _question(self, case: Case) -> list[Piece]:
        tag = f"task: {case.kind}\n" if self.style == "tags" else ""
        opening, closing = tag + self.template.opening, self.template.closing
        return [Piece(opening, "template"), *case.shown(), Piece(closing, "template")]

    def _chain(self, case: Case) -> Chain | None:
        if self.style not in ("cot", "expcot"):
            return None
        stages = case.chain()
        self._check_no_arrow(stages)
        full = len(self.steps) + 1
        if len(stages) == full:
            return Chain(tuple(stages), full - 1, numbered=self.style == "expcot")
        if self.style == "cot":
            return None
        # A simple example is a composite one with every step but its own missing.
        (slot,) = case.active
        before = self.steps.index(slot)
        after = full - before - 2
        padded = [(MISSING,)] * before + stages + [(MISSING,)] * after
        return Chain(tuple(padded), before + 1, numbered=True)

    def _check_no_arrow(self, stages: Sequence[tuple[str, ...]]) -> None:
        for stage in stages:
            for text in stage:
                if ARROW.strip() in text:
                    raise InterpError(
                        f"The style {self.style} ends a step at ->, which {text!r} holds."
                    )

    def _example(self, case: Case) -> list[Piece]:
        chain = self._chain(case) or Chain((case.answers(),), 0, numbered=False)
        pieces = self._question(case)
        for index, variants in enumerate(chain.steps):
            text = variants[0]
            pieces.append(Piece(_before(chain, index, self.template.before_answer), "template"))
            pieces.append(Piece(text, "template" if text == MISSING else "answer"))
        return [*pieces, Piece(self.template.after_answer, "template")]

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
            before_answer=self.template.before_answer,
            after_answer=self.template.after_answer,
        )


def _before(chain: Chain, index: int, before_answer: str) -> str:
    """What is written ahead of a step."""
    lead = before_answer if index == 0 else ARROW
    if chain.numbered:
        lead += f"Step{index + 1}: "
    return lead


def around_answer(query: Query) -> tuple[str, str]:
    """What a right output holds before its final answer, and after it on the same line."""
    chain = query.chain
    if chain is None:
        return query.before_answer, ""
    leads = [_before(chain, index, query.before_answer) for index in range(len(chain.steps))]
    steps = [lead + step[0] for lead, step in zip(leads, chain.steps, strict=True)]
    answer_step = chain.answer_step
    return "".join(steps[:answer_step]) + leads[answer_step], "".join(steps[answer_step + 1 :])
