"""Randomness that is the same on every machine and in every Python version.

Python promises a stable sequence only from `Random.random`, so nothing else of it is used.
"""

import hashlib
import random
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def number(*key: object) -> int:
    """A 64-bit number that depends on `key` alone."""
    return int.from_bytes(hashlib.sha256("|".join(map(str, key)).encode()).digest()[:8])


def permutation(size: int, *key: object) -> Iterator[int]:
    """`range(size)` in a random order. Lazy, since a few items are drawn from very many."""
    generator = random.Random(number(*key))
    moved: dict[int, int] = {}
    for index in range(size):
        pick = index + int(generator.random() * (size - index))
        yield moved.get(pick, pick)
        moved[pick] = moved.pop(index, index)


def shuffled(items: Sequence[T], *key: object) -> list[T]:
    """The items in an order that depends on `key` and their number alone."""
    return [items[index] for index in permutation(len(items), *key)]
