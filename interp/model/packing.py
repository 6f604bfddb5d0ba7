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


def line(ids: Ids, cached: int = 0, rows: dict[int, list[int]] | None = None) -> Pack:
    """One sequence, which continues the cached tokens."""
    steps = np.arange(len(ids))
    return Pack(ids, steps - 1, steps + cached, cached, rows or {})


def trees(sequences: Sequence[Ids], cached: int, size: int) -> Iterator[Pack]:
    """Packs of about `size` tokens. Sequences that begin alike share their first tokens."""
    lists = [sequence.tolist() for sequence in sequences]
    nodes: dict[tuple[int, int, int], int] = {}
    rows: dict[int, list[int]] = {}
    # Sorted, so that sequences which can share tokens land in the same pack.
    for done, number in enumerate(sorted(range(len(lists)), key=lists.__getitem__), 1):
        row, rows[number] = -1, []
        for position, token in enumerate(lists[number], cached):
            row = nodes.setdefault((token, row, position), len(nodes))
            rows[number].append(row)
        if len(nodes) >= size or done == len(lists):
            ids, parents, positions = np.array(list(nodes), dtype=np.int64).T.copy()
            yield Pack(ids, parents, positions, cached, rows)
            nodes, rows = {}, {}
