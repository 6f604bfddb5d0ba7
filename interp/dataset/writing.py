"""Writing items out as the text of examples and queries."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from interp.dataset.episode import Episode, Query, Span
from interp.dataset.expressions import Operator, Piece, evaluate, render
from interp.dataset.pools import Item


@dataclass(frozen=True)
class Case:
    """An item as one example or query shows it."""

    kind: str
    item: Item
    operators: Sequence[Operator]
    active: frozenset[int]
    """The slots whose skills give the answer."""

    def answers(self, active: Collection[int]) -> tuple[str, ...]:
        return tuple(map(" ".join, evaluate(self.item.expression, self.operators, active)))


def write_episode(examples: Sequence[Case], queries: Sequence[Case]) -> Episode:
    """The examples, in order, as a context, and the queries against it."""
    context, spans = "", []
    for number, case in enumerate(examples):
        for text, part in _example(case):
            spans.append(Span(len(context), len(context) + len(text), number, case.kind, part))
            context += text
    return Episode(context, tuple(map(_query, queries)), tuple(spans))


def _question(case: Case) -> list[Piece]:
    return [
        Piece("input: ", "template"),
        *render(case.item.expression, case.operators),
        Piece("\noutput:", "template"),
    ]


def _example(case: Case) -> list[Piece]:
    answer = Piece(case.answers(case.active)[0], "answer")
    return [*_question(case), Piece(" ", "template"), answer, Piece("\n\n", "template")]


def _query(case: Case) -> Query:
    return Query(
        text="".join(piece.text for piece in _question(case)),
        kind=case.kind,
        answers=case.answers(case.active),
        skill_answers={f"simple{slot + 1}": case.answers([slot]) for slot in sorted(case.active)},
        items=case.item.words,
        fold=case.item.fold,
    )
