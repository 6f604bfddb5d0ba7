"""Tokenising texts that begin alike, without tokenising their beginning again for each.

A text's end is tokenised from a little before the place where the texts part. Its tokens are
joined to the first text's only if both agree on a whole stretch of tokens in between, ids and
characters alike. Otherwise that text is tokenised whole.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from interp.model.text.vocabulary import encode

# Tokens in the stretch that must agree. As many before it let a cut text fall into step, and as
# many after it may merge with what follows.
_STRETCH = 16
_BATCH = 64


class Encoded(NamedTuple):
    ids: Int[np.ndarray, " _token"]
    ends: Int[np.ndarray, " _token"]
    """The character at which each token ends."""


def encode_alike(tokenizer: Any, start: str, endings: Sequence[str]) -> Iterator[Encoded]:
    """The tokens of `start` followed by each of the `endings`."""
    (first,) = _encode(tokenizer, [start + endings[0]])
    yield first
    in_start = int(np.searchsorted(first.ends, len(start), side="right"))
    cut = int(first.ends[in_start - 3 * _STRETCH]) if in_start > 3 * _STRETCH else 0
    for begin in range(1, len(endings), _BATCH):
        batch = endings[begin : begin + _BATCH]
        encodings = _encode(tokenizer, [start[cut:] + ending for ending in batch])
        if not cut:
            yield from encodings
            continue
        for ending, (ids, ends) in zip(batch, encodings, strict=True):
            joined = _joined(first, Encoded(ids, ends + cut), first.ends[in_start - 2 * _STRETCH])
            yield joined or _encode(tokenizer, [start + ending])[0]


def _joined(first: Encoded, tail: Encoded, character: np.integer) -> Encoded | None:
    """At the token that ends at this character. None unless the stretch from there agrees."""
    in_first = np.searchsorted(first.ends, character)
    in_tail = np.searchsorted(tail.ends, character)
    for ours, theirs in zip(first, tail, strict=True):
        if not np.array_equal(ours[in_first:][:_STRETCH], theirs[in_tail:][:_STRETCH]):
            return None
    ids = np.concatenate([first.ids[:in_first], tail.ids[in_tail:]])
    return Encoded(ids, np.concatenate([first.ends[:in_first], tail.ends[in_tail:]]))


def _encode(tokenizer: Any, texts: list[str]) -> list[Encoded]:
    encodings = encode(tokenizer, texts)
    return [with_ends(encoding, len(text)) for encoding, text in zip(encodings, texts, strict=True)]


def with_ends(encoding: Any, length: int) -> Encoded:
    """From the tokenizer's encoding of a text of this length."""
    starts, ends = np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2).T
    # Some tokenizers report zero-width offsets; such a token runs up to the next one.
    following = np.append(starts[1:], length)[: len(starts)]
    ends = np.maximum.accumulate(np.where(ends > starts, ends, following))
    return Encoded(np.array(encoding.ids, dtype=np.int64), ends)
