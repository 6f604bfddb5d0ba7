"""Queries that left their drafts, with the keys and values that they need to go on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from interp.model.engine.caches import columns
from interp.model.engine.logits import greedy
from interp.model.engine.packing import Step
from interp.model.engine.passes import Passes
from interp.model.text.completions import Completion

# Waiting queries each attend over all waiting keys, masked or not. Past either number, the wasted
# attention costs more than stepping them together saves.
_MOST_KEYS, _MOST_PAIRS = 4096, 150_000
# So that a chunk which was halved for want of memory also holds fewer keys.
_KEYS_PER_ROW = 16
_WHOLE_CONTEXT = -1


class Waiting:
    """The keys of all its completions lie mixed in one cache, with each context's only once."""

    def __init__(self) -> None:
        self._completions: list[Completion] = []
        self._next_positions: list[int] = []
        self._contexts: set[int] = set()
        self._keys: list[tuple[int, int, int]] = []
        """Each key's context, its completion's index or `_WHOLE_CONTEXT`, and its position."""
        self._wanted_columns: list[int] = []
        self._caches: list[Any] = []

    def add(self, completion: Completion, shared: int, its_columns: Sequence[int]) -> None:
        """It needs its context's `shared` first columns of the pass's cache, and `its_columns`."""
        context = completion.context_id
        if context not in self._contexts:
            self._contexts.add(context)
            self._want(range(shared), context, _WHOLE_CONTEXT, first_position=0)
        self._want(its_columns, context, len(self._completions), first_position=shared)
        self._completions.append(completion)
        self._next_positions.append(shared + len(its_columns))

    def take_keys(self, cache: Any) -> None:
        """After a pass: copy the columns that were added from its cache."""
        if self._wanted_columns:
            self._caches.append(columns(cache, self._wanted_columns))
            self._wanted_columns = []

    def full(self, chunk: int) -> bool:
        keys = len(self._keys)
        too_many_keys = keys > min(_MOST_KEYS, _KEYS_PER_ROW * chunk)
        return too_many_keys or keys * len(self._completions) > _MOST_PAIRS

    def step_to_the_end(self, passes: Passes) -> None:
        """Decode all together, one token per pass."""
        cache = self._joined_cache()
        while live := [n for n, completion in enumerate(self._completions) if not completion.done]:
            tokens = greedy(passes.logits(self._next_step(live), cache, range(len(live))))
            for index, token in zip(live, tokens, strict=True):
                self._completions[index].ids.append(token)
                self._next_positions[index] += 1

    def _want(self, wanted: Sequence[int], context: int, owner: int, first_position: int) -> None:
        self._wanted_columns += wanted
        self._keys += [(context, owner, first_position + n) for n in range(len(wanted))]

    def _joined_cache(self) -> DynamicCache:
        joined = DynamicCache()
        by_layer = zip(*(cache.layers for cache in self._caches), strict=True)
        for layer, pieces in enumerate(by_layer):
            keys = torch.cat([piece.keys for piece in pieces], dim=2)
            values = torch.cat([piece.values for piece in pieces], dim=2)
            joined.update(keys, values, layer)
        self._caches.clear()
        return joined

    def _next_step(self, live: list[int]) -> Step:
        """A row for each live completion's last token, which also becomes a key."""
        completions = [self._completions[index] for index in live]
        contexts = [completion.context_id for completion in completions]
        positions = [self._next_positions[index] for index in live]
        self._keys += zip(contexts, live, positions, strict=True)
        key_contexts, key_owners, key_positions = np.array(self._keys).T
        of_its_context = np.equal.outer(contexts, key_contexts) & (key_owners == _WHOLE_CONTEXT)
        return Step(
            ids=np.array([completion.ids[-1] for completion in completions]),
            positions=np.array(positions),
            owners=np.array([completion.query_id for completion in completions]),
            key_positions=key_positions,
            own_keys=of_its_context | np.equal.outer(live, key_owners),
        )
