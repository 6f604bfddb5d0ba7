"""Packing token sequences into one row, as a prefix tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from interp.model.tokens import Ids


@dataclass(frozen=True)
class Pack:
    """The tokens of one forward pass. Its keys are `cached` earlier tokens, then these."""

    ids: Int[np.ndarray, " row"]
    parents: Int[np.ndarray, " row"]
    """The row of the token before each one, or -1 where that is the last cached token."""
    positions: Int[np.ndarray, " row"]
    cached: int
    rows: dict[int, list[int]]
    """For each sequence in the pack, by its number, the rows of its tokens."""

    def visible(self, window: int | None) -> Bool[np.ndarray, "row key"]:
        """Which keys each token may attend to: those of its own prompt, within the window."""
        size = len(self.ids)
        seen = np.zeros((size, self.cached + size), dtype=bool)
        seen[:, : self.cached] = True
        for row, parent in enumerate(self.parents):
            if parent >= 0:
                seen[row] = seen[parent]
            seen[row, self.cached + row] = True
        if window is not None:
            key_positions = np.concatenate([np.arange(self.cached), self.positions])
            seen &= self.positions[:, None] - key_positions < window
        return seen

    def children(self) -> dict[tuple[int, int], int]:
        """The row that follows a row with a token."""
        pairs = zip(self.parents.tolist(), self.ids.tolist(), strict=True)
        return {pair: row for row, pair in enumerate(pairs)}


@dataclass(frozen=True)
class Step:
    """One more token for each of several outputs, whose keys lie mixed in one cache."""

    ids: Int[np.ndarray, " row"]
    positions: Int[np.ndarray, " row"]
    key_positions: Int[np.ndarray, " key"]
    own_keys: Bool[np.ndarray, "row key"]

    def visible(self, window: int | None) -> Bool[np.ndarray, "row key"]:
        if window is None:
            return self.own_keys
        return self.own_keys & (self.positions[:, None] - self.key_positions < window)


def line(ids: Ids, cached: int = 0, rows: dict[int, list[int]] | None = None) -> Pack:
    """One sequence, which continues the cached tokens."""
    steps = np.arange(len(ids))
    return Pack(ids, steps - 1, steps + cached, cached, rows or {})


def trees(
    sequences: Sequence[Ids], cached: int, size: int, drafts: Sequence[list[list[int]]] = ()
) -> Iterator[Pack]:
    """Packs of about `size` tokens. Sequences that begin alike share their first tokens.

    Each sequence's `drafts` continue it in the same pack, and are not among its rows.
    """
    lists = [sequence.tolist() for sequence in sequences]
    nodes: dict[tuple[int, int, int], int] = {}
    rows: dict[int, list[int]] = {}

    def insert(ids: list[int], row: int, start: int) -> list[int]:
        path = []
        for position, token in enumerate(ids, start):
            path.append(row := nodes.setdefault((token, row, position), len(nodes)))
        return path

    # Sorted, so that sequences which can share tokens land in the same pack.
    for done, number in enumerate(sorted(range(len(lists)), key=lists.__getitem__), 1):
        own = rows[number] = insert(lists[number], -1, cached)
        for draft in drafts[number] if drafts else ():
            insert(draft, own[-1], cached + len(own))
        if len(nodes) >= size or done == len(lists):
            ids, parents, positions = np.array(list(nodes), dtype=np.int64).T.copy()
            yield Pack(ids, parents, positions, cached, rows)
            nodes, rows = {}, {}
