"""One episode's context, run once, for experiments that try many interventions on it."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from interp.dataset.episode import Episode
from interp.model.engine.edits import Edit, Write
from interp.model.engine.replay import Ask, Replay
from interp.model.engine.resolving import resolve
from interp.model.hooked import HookedModel
from interp.model.interventions import Intervention
from interp.model.readers.sinks import SinkFinder
from interp.model.text.candidates import Reply


class Bench:
    @torch.no_grad()
    def __init__(
        self, model: HookedModel, episode: Episode, layout: str, blocks: bool = False
    ) -> None:
        """If attention is to be blocked, `blocks` finds the sinks in the same pass."""
        self.model, self.episode, self.layout = model, episode, layout
        self.tokens = model._tokenise(episode)
        model.bridge.eval()
        self._passes = model._passes() if layout == "tree" else None
        self._context: Any = None
        self._sinks: list[int] | None = None
        if self._passes:
            finder = SinkFinder(model.bridge, len(self.tokens.prefix)) if blocks else None
            run = partial(self._passes.context, self.tokens.prefix, finder)
            self._context = self._passes.fit(run, finder.reset if finder else lambda: None)
            self._sinks = finder.sinks() if finder else None

    def select(self, queries: Sequence[int]) -> "Bench":
        """Some of the queries, which may repeat, on the same run of the context."""
        twin, own = copy.copy(self), tuple(self.episode.queries[query] for query in queries)
        twin.tokens, twin.episode = self.tokens.select(queries), replace(self.episode, queries=own)
        return twin

    @property
    def size(self) -> int:
        """Roughly the bytes that the context's keys and values take."""
        layers = self._context.layers if self._passes else []
        return sum(2 * layer.keys.nbytes for layer in layers)

    def sinks(self) -> list[int]:
        if self._sinks is None:
            self._sinks = self.model._sinks(self.tokens, self.layout)
        return self._sinks

    def resolve(self, *interventions: Intervention) -> Edit:
        return resolve(interventions, self.model.bridge, self.episode, self.tokens, self.sinks)

    def edit(self, *changes: Write) -> Edit:
        return Edit(self.model.bridge, self.tokens, *changes)

    def replies(self, every_candidate: bool = False) -> list[Reply]:
        return self.model._replies(self.episode, self.tokens, every_candidate)

    def replay(self, asks: Sequence[Ask]) -> Replay:
        return Replay(self.model.bridge, self._passes, self._context, self.tokens, asks)

    def decode(self, edit: Edit | None = None) -> tuple[list[dict[str, Any]], list[list[int]]]:
        """Each query's greedy output, as a row and as tokens."""
        context = None if edit and edit.changes_context else self._context
        scoring, replies = self.model._scoring(self.layout, edit, context), self.replies()
        scoring.add(0, self.tokens, replies)
        rows = [{k: v for k, v in row.items() if k != "context_id"} for row in scoring.records()]
        return rows, [reply.ids for reply in replies]
