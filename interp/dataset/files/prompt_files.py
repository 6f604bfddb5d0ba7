"""Episodes from a user's table of prompts."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from interp.dataset.episode import Chain, Episode, Query, own_query
from interp.dataset.files.alpaca import alpaca_prompt
from interp.dataset.files.tables import Row, read_table
from interp.dataset.labels import Span, check_kinds, labelled_spans
from interp.errors import InterpError

_PROMPTS, _ALPACA = ("context", "query", "kind"), ("instruction", "output", "order")
_NESTED: dict[str, TypeAdapter] = {
    "skill_answers": TypeAdapter(dict[str, tuple[str, ...]]),
    "other_answers": TypeAdapter(dict[str, tuple[str, ...]]),
    "chain": TypeAdapter(Chain),
    "items": TypeAdapter(tuple[str, ...]),
}
_AROUND = ("before_answer", "after_answer")
_WITH_PROMPTS = ("answer", "alternatives", "spans", "context_id", "fold", *_AROUND, *_NESTED)
# The last four are `interp-run instructions make`'s notes on a record.
_WITH_ALPACA = ("input", "fold", "split", "chain", "held_out", "source")


def read_prompts(path: Path) -> list[Episode]:
    """An episode per context, in the file's order. docs/own-material.md describes the columns."""
    known = {*_WITH_PROMPTS, *_WITH_ALPACA}
    rows = read_table(path, [_PROMPTS, _ALPACA], known)
    columns = {name for row in rows for name in row.cells}
    alpaca = not columns >= set(_PROMPTS)
    if unused := sorted(columns & known - set(_WITH_ALPACA if alpaca else _WITH_PROMPTS)):
        warnings.warn(f"{path}: ignoring the columns {', '.join(unused)}.", stacklevel=2)
    if alpaca:
        rows = [_as_prompt(row) for row in sorted(rows, key=lambda row: _whole(row, "order"))]
    episodes = []
    kinds: set[str] = set()
    for own in _by_context(rows):
        context, queries = own[0].text("context"), []
        for row in own:
            queries.append(query := _query(row, context))
            if query.kind not in kinds:
                with _blaming(row):
                    check_kinds([*sorted(kinds), query.kind])
                kinds.add(query.kind)
        episodes.append(Episode(context, tuple(queries), _spans(own, context)))
    return episodes


def _as_prompt(row: Row) -> Row:
    given = row.text("input")
    query = alpaca_prompt(row.filled("instruction"), given if given.strip() else "")
    cells = {"context": "", "query": query, "kind": f"order {_whole(row, 'order')}"}
    return replace(row, cells=cells | {"answer": row.text("output"), "fold": row.text("fold")})


def _by_context(rows: list[Row]) -> list[list[Row]]:
    """By `context_id` where there is one, else by the context's own text."""
    numbered = any(row.text("context_id") for row in rows)
    groups: dict[str, list[Row]] = {}
    for row in rows:
        if "context" not in row.cells:
            raise row.error("context is missing.")
        context = row.text("context")
        key = row.filled("context_id") if numbered else context
        first = (own := groups.setdefault(key.strip(), [row]))[0]
        if context != first.text("context"):
            alike = "has its context_id" if numbered else "differs only in blanks at the ends"
            raise row.error(f"the context is not that of line {first.line}, which {alike}.")
        if row is not first:
            own.append(row)
    if not numbered and "" in groups and len(groups) > 1:
        raise groups[""][0].error(
            "context is empty here but not everywhere. Repeat it in every row; or, if no context "
            "is meant, add a column context_id."
        )
    return list(groups.values())


def _query(row: Row, context: str) -> Query:
    text, kind = row.filled("query"), row.filled("kind")
    answers = [row.text("answer"), *row.several("alternatives")]
    if answers[1:]:
        row.filled("answer")
    more = {name: row.text(name) for name in _AROUND if row.cells.get(name) is not None}
    if more.get("before_answer", "").strip(" \t") or more.get("after_answer", "\n")[:1] != "\n":
        raise row.error("before_answer takes only spaces, and after_answer a line break first.")
    with _blaming(row):
        query = own_query(context, text, kind, answers)
    fold = _whole(row, "fold") if row.text("fold").strip() else None
    return replace(query, fold=fold, **more, **_nested(row))  # type: ignore[arg-type]


def _nested(row: Row) -> dict[str, object]:
    """What `interp-run prompts` adds to a task's query."""
    found = {}
    for name, adapter in _NESTED.items():
        try:
            if (value := row.nested(name)) is not None:
                found[name] = adapter.validate_python(value)
        except ValidationError as error:
            raise row.error(f"bad {name}: {error.errors()[0]['msg']}.") from None
    chain = found.get("chain")
    if chain and not (all(chain.steps) and 0 <= chain.answer_step < len(chain.steps)):
        raise row.error("bad chain: a step is empty, or answer_step is not among them.")
    return found


def _spans(rows: list[Row], context: str) -> tuple[Span, ...]:
    """Any one row of a context may hold them."""
    holders = [row for row in rows if row.cells.get("spans") not in (None, "", [])]
    if not holders:
        return ()
    first, given = holders[0], holders[0].nested("spans")
    for row in holders:
        if row.cells["spans"] != first.cells["spans"]:
            raise row.error(f"the spans differ from those of line {first.line}, in one context.")
    with _blaming(first):
        return labelled_spans(context, () if given is None else given)


def _whole(row: Row, column: str) -> int:
    if not (found := re.fullmatch(r"\s*([0-9]{1,9})(\.0)?\s*", row.filled(column))):
        raise row.error(f"{column} should be a whole number, not {row.text(column)!r:.40}.")
    return int(found[1])


@contextmanager
def _blaming(row: Row) -> Iterator[None]:
    try:
        yield
    except InterpError as error:
        raise row.error(error) from None
