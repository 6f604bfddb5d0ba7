"""Kinds, as users name them, and labelled spans of a context or a query."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, groupby, pairwise
from typing import Any, NamedTuple, TypeVar

from interp.dataset import limits
from interp.errors import InterpError, unknown

SINK, LEARNED_SINK, QUERY = "sink", "learned sink", "query"
UNLABELLED, ALL_KINDS = "unlabelled", "all kinds"
OUR_GROUPS = (SINK, LEARNED_SINK, QUERY, UNLABELLED, ALL_KINDS)


class Span(NamedTuple):
    """`context[start:end]` is one part of one example."""

    start: int
    end: int
    example: int
    kind: str
    part: str
    """In a task: `operator`, `operand`, `answer` or `template`."""


class QuerySpan(NamedTuple):
    """`query.text[start:end]` is one part of a query."""

    start: int
    end: int
    part: str


AnySpan = TypeVar("AnySpan", Span, QuerySpan)


def label(value: Any, what: str = "kind") -> str:
    """A name that can stand in tables and figures."""
    if not isinstance(value, str) or not value.strip():
        raise InterpError(f"A {what} should be text, not {value!r}.")
    name = value.strip()
    if len(name) > limits.KIND_CHARACTERS or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise InterpError(
            f"The {what} {name[:40]!r} should be one line of at most {limits.KIND_CHARACTERS} "
            "printable characters."
        )
    return real_text(name, f"A {what}")


def real_text(text: str, what: str) -> str:
    """Refuse what neither a tokenizer nor a CSV file can hold."""
    if odd := re.search("[\0\ud800-\udfff]", text):
        raise InterpError(f"{what} holds {odd[0]!r}, which is not a character of text.")
    return text


def folded(text: str) -> str:
    """Equal for texts that differ only in case, spacing or how their accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def check_kinds(kinds: Iterable[str]) -> None:
    """Refuse names that are too many, or that a reader or a table would confuse."""
    seen: dict[str, str] = {}
    for kind in dict.fromkeys(kinds):
        other = seen.setdefault(folded(label(kind)), kind)
        if other != kind:
            # Two encodings of one accent look the same unless they are escaped.
            alike = unicodedata.normalize("NFC", other) == unicodedata.normalize("NFC", kind)
            quoted = ascii if alike else repr
            both = f"{quoted(other)} and {quoted(kind)}"
            raise InterpError(f"Are {both} one kind? Spell them alike, or apart.")
    if len(seen) > limits.KINDS:
        raise InterpError(f"There are {len(seen)} kinds, and the limit is {limits.KINDS}.")
    pairs = [pair_name(*pair) for pair in combinations(seen.values(), 2)]
    if len(set(pairs)) < len(pairs):
        ambiguous = max(pairs, key=pairs.count)
        raise InterpError(f"{ambiguous!r} could mean two pairs of kinds.")


def pair_name(first: str, second: str) -> str:
    """What tables and figures call a comparison of two kinds."""
    return f"{first} vs {second}"


class _GivenSpan(NamedTuple):
    span: Span
    example: object
    """Equal for the parts of one example, until the examples are numbered."""


def labelled_spans(context: str, given: Any) -> tuple[Span, ...]:
    """Spans in order, from `(text, kind)`, `(start, end, kind)` or mappings of those names.

    Spans with one `example` are its parts. Each of the others is an example by itself.
    """
    parsed = [_span(context, entry) for entry in _entries(given, "spans")]
    parsed.sort(key=lambda entry: entry.span)
    spans, examples = [], set()
    for number, (example, group) in enumerate(groupby(parsed, key=lambda entry: entry.example)):
        parts = [entry.span._replace(example=number) for entry in group]
        if example in examples or len({span.kind for span in parts}) > 1:
            raise InterpError(f"The spans of example {example} should be neighbours, of one kind.")
        examples.add(example)
        spans += parts
    _refuse_overlaps(context, spans)
    return tuple(spans)


def labelled_query_spans(query: str, given: Any) -> tuple[QuerySpan, ...]:
    """Spans in order, from `(text, part)`, `(start, end, part)` or mappings of those names."""
    spans = []
    for entry in _entries(given, "query_spans"):
        fields = _fields(entry, "part")
        spans.append(QuerySpan(*_bounds(query, fields, "query"), label(fields.get("part"), "part")))
    spans.sort()
    _refuse_overlaps(query, spans)
    return tuple(spans)


def _entries(given: Any, name: str) -> Iterable[Any]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InterpError(f"{name} should be a list, not {given!r:.60}.")
    return given


def _fields(given: Any, named_by: str, optional: Sequence[str] = ()) -> Mapping[str, Any]:
    """A span in any of its forms, as a mapping."""
    short_forms = {2: ("text", named_by), 3: ("start", "end", named_by)}
    if isinstance(given, Span):
        given = given._asdict()
    elif isinstance(given, Sequence) and not isinstance(given, str) and len(given) in short_forms:
        given = dict(zip(short_forms[len(given)], given, strict=True))
    if not isinstance(given, Mapping):
        raise InterpError(
            f"A span is (text, {named_by}) or (start, end, {named_by}), not {given!r:.60}."
        )
    known = ("start", "end", "text", named_by, *optional)
    for key in given:
        if key not in known:
            raise unknown("key of a span", str(key), known)
    return given


def _refuse_overlaps(whole: str, spans: Sequence[Span] | Sequence[QuerySpan]) -> None:
    for (_, end), (next_start, next_end) in pairwise((span.start, span.end) for span in spans):
        if next_start < end:
            shared = whole[next_start : min(end, next_end)]
            raise InterpError(f"Two spans overlap at character {next_start}: {shared!r:.60}.")


def _span(context: str, entry: Any) -> _GivenSpan:
    given = _fields(entry, "kind", optional=("example", "part"))
    start, end = _bounds(context, given, "context")
    span = Span(start, end, 0, label(given.get("kind")), label(given.get("part", "text"), "part"))
    if span.kind in OUR_GROUPS:
        raise InterpError(f"Attention has a group {span.kind!r} of its own: rename those spans.")
    if given.get("example") is None:
        return _GivenSpan(span, example=object())  # Equal to no other, so an example by itself.
    return _GivenSpan(span, example=str(given["example"]))


def _bounds(whole: str, given: Mapping[str, Any], what: str) -> tuple[int, int]:
    """Where a span lies in `whole`, which errors call the `what`."""
    text = given.get("text")
    if "start" not in given and "end" not in given:
        return _locate(whole, text, what)
    # As text, since a file's numbers keep their spelling.
    first, last = str(given.get("start")), str(given.get("end"))
    whole_numbers = all(re.fullmatch("[0-9]{1,9}", bound) for bound in (first, last))
    if not whole_numbers or not int(first) < int(last) <= len(whole):
        raise InterpError(
            f"A span from {first} to {last} is not within the {what}'s {len(whole)} characters."
        )
    start, end = int(first), int(last)
    if text is not None and whole[start:end] != text:
        raise InterpError(f"The {what} from {first} to {last} is not {text!r:.60}.")
    return start, end


def _locate(whole: str, text: Any, what: str) -> tuple[int, int]:
    """The bounds of a text that occurs exactly once."""
    if not isinstance(text, str) or not text or text not in whole:
        raise InterpError(f"The span {text!r:.60} is not in the {what}.")
    start = whole.index(text)
    if whole.find(text, start + 1) >= 0:
        raise InterpError(f"The span {text!r:.60} occurs twice: give its start and end.")
    return start, start + len(text)
