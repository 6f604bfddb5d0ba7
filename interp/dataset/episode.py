"""An episode: one fixed context of examples, and the queries asked against it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Record = dict[str, Any]


class Span(NamedTuple):
    """`context[start:end]` is one part of one example."""

    start: int
    end: int
    example: int
    kind: str
    part: str
    """`operator`, `operand`, `answer` or `template`."""


class Chain(NamedTuple):
    """The steps that a right output writes out."""

    steps: tuple[tuple[str, ...], ...]
    """Each one's accepted variants, the usual one first."""
    answer_step: int
    """The index of the one that is the final answer."""
    numbered: bool


@dataclass(frozen=True)
class Query:
    """One question. The whole prompt is exactly the context followed by `text`."""

    text: str
    kind: str
    answers: tuple[str, ...] = ()
    """Every accepted answer, the usual one first."""
    skill_answers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """What one skill alone would give, under the name of its kind."""
    other_answers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The outputs that are classed as `composite`, `copy` and `partial`."""
    chain: Chain | None = None
    items: tuple[str, ...] = ()
    """The words or numbers that the query is built from."""
    fold: int | None = None
    """Queries of different folds share no word (in arithmetic, no whole item)."""

    @property
    def answer(self) -> str | None:
        return self.answers[0] if self.answers else None

    def to_record(self) -> Record:
        return {
            "kind": self.kind,
            "query": self.text,
            "answer": self.answer,
            "alternatives": list(self.answers[1:]),
            "skill_answers": {kind: list(each) for kind, each in self.skill_answers.items()},
            "other_answers": {name: list(each) for name, each in self.other_answers.items()},
            "chain": self.chain and self.chain._asdict(),
            "items": list(self.items),
            "fold": self.fold,
        }

    @classmethod
    def from_record(cls, record: Record) -> "Query":
        answer, chain = record["answer"], record["chain"]
        return cls(
            text=record["query"],
            kind=record["kind"],
            answers=() if answer is None else (answer, *record["alternatives"]),
            skill_answers={kind: tuple(each) for kind, each in record["skill_answers"].items()},
            other_answers={name: tuple(each) for name, each in record["other_answers"].items()},
            chain=chain and Chain(**{**chain, "steps": tuple(map(tuple, chain["steps"]))}),
            items=tuple(record["items"]),
            fold=record["fold"],
        )


@dataclass(frozen=True, repr=False)
class Episode:
    """One fixed context of examples, and the queries asked against it."""

    context: str
    queries: tuple[Query, ...]
    spans: tuple[Span, ...] = ()
    """The parts of the context's examples, in order."""

    @property
    def prompts(self) -> list[str]:
        """Each query's whole prompt."""
        return [self.context + query.text for query in self.queries]

    @property
    def kinds(self) -> list[str]:
        """Each query's kind."""
        return [query.kind for query in self.queries]

    def __repr__(self) -> str:
        examples = len({span.example for span in self.spans})
        return f"<Episode: {examples} examples, {len(self.queries)} queries>"


def to_records(episodes: Sequence[Episode]) -> tuple[list[Record], list[Record]]:
    """A record per context and a record per query, joined by `context_id`."""
    contexts = [
        {"context_id": number, "context": each.context, "spans": [s._asdict() for s in each.spans]}
        for number, each in enumerate(episodes)
    ]
    queries = [
        {"context_id": number, **query.to_record()}
        for number, each in enumerate(episodes)
        for query in each.queries
    ]
    return contexts, queries


def from_records(contexts: Sequence[Record], queries: Sequence[Record]) -> list[Episode]:
    """The inverse of `to_records`."""
    asked: dict[int, list[Query]] = {record["context_id"]: [] for record in contexts}
    for record in queries:
        asked[record["context_id"]].append(Query.from_record(record))
    return [
        Episode(
            record["context"],
            tuple(asked[record["context_id"]]),
            tuple(Span(**span) for span in record["spans"]),
        )
        for record in contexts
    ]


def to_flat_records(episodes: Sequence[Episode]) -> list[Record]:
    """A record per query that holds its context too. A context's first record has its spans."""
    contexts, queries = to_records(episodes)
    records = []
    for query in queries:
        context = contexts[query["context_id"]]
        spans = {"spans": context.pop("spans")} if "spans" in context else {}
        records.append({**context, **query, **spans})
    return records
