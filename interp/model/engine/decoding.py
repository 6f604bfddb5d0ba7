"""Greedy decoding, with the candidates' log-probabilities.

In the tree layout the candidates ride along as drafts, so one pass finishes every query whose
output is one of them. The others wait, and are then stepped together, across contexts too.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from transformers import DynamicCache

from interp.errors import InterpError
from interp.model.engine.edits import Edit
from interp.model.engine.layouts import plain_pass, run_plain
from interp.model.engine.memory import explained
from interp.model.engine.packing import Pack, Step, follow, trees, whole
from interp.model.engine.passes import Passes, Reader, as_row, columns, fork
from interp.model.text.candidates import Reply
from interp.model.text.tokens import Tokens
from interp.progress import progress

# Waiting queries each attend over all waiting keys, masked or not. Past either number, the wasted
# attention costs more than stepping them together saves.
_MOST_KEYS, _MOST_PAIRS = 4096, 150_000
# So that a chunk which was halved for want of memory also holds fewer keys.
_KEYS_PER_ROW = 16


class PlainDecoder:
    """Each prompt in full and alone."""

    def __init__(self, bridge: Any, edit: Edit | None = None) -> None:
        self._bridge, self._edit = bridge, edit

    def add(self, tokens: Tokens, replies: Sequence[Reply], reader: Reader | None) -> None:
        bridge, edit = self._bridge, self._edit
        if reader:
            run_plain(bridge, tokens, len(bridge.blocks), reader, edit)
        for number, reply in enumerate(progress(replies, label="Answers", unit="query")):
            prompt = np.concatenate([tokens.prefix, tokens.suffixes[number]])
            for name, draft in reply.drafts.items():
                logits = plain_pass(bridge, whole(tokens, number, draft.ids[:-1]), None, edit)
                logits = logits[0, len(prompt) - 1 :].float()
                scores = log_probs(logits, list(range(len(logits))), draft.ids)
                reply.log_probs[name] = sum(scores[draft.answer_start :])
            # Under an edit nothing is cached: a model's own cache drops keys outside its window.
            while edit and not reply.done:
                logits = plain_pass(bridge, whole(tokens, number, reply.ids), None, edit)
                reply.ids += greedy(logits[0, -1:].float())
            ids, cache = prompt, None
            while not reply.done:
                with explained():
                    logits, cache = bridge(
                        as_row(ids, bridge),
                        "logits_and_cache",
                        past_key_values=cache,
                        use_cache=True,
                    )
                reply.ids += greedy(logits[0, -1:].float())
                ids = np.array([*prompt, *reply.ids] if cache is None else reply.ids[-1:])

    def finish(self) -> None:
        """Nothing waits."""


class TreeDecoder:
    """A reply is complete only after `finish`.

    Given a `context` that has been run, or passes with an edit, it takes only that episode.
    """

    def __init__(self, passes: Passes, context: Any = None) -> None:
        self._context = context
        self._passes, self._waiting, self._contexts = passes, _Waiting(), 0
        self._open: list[tuple[Tokens, Sequence[Reply]]] = []

    def add(self, tokens: Tokens, replies: Sequence[Reply], reader: Reader | None) -> None:
        def undo() -> None:
            self._start_over()
            for reply in replies:
                reply.reset()
            if reader:
                reader.reset()

        self._passes.fit(lambda: self._add(tokens, replies, reader), undo)
        self._open.append((tokens, replies))
        self._open = [each for each in self._open if not all(reply.done for reply in each[1])]

    def finish(self) -> None:
        self._passes.fit(self._step, self._start_over)
        self._open = []

    def _start_over(self) -> None:
        """After running out of memory: the waiting queries' keys are lost, or half grown."""
        self._waiting = _Waiting()
        for tokens, replies in self._open:
            for reply in replies:
                reply.reset()
            self._add(tokens, replies, None)

    def _add(self, tokens: Tokens, replies: Sequence[Reply], reader: Reader | None) -> None:
        self._contexts += 1
        chunk, cached = self._passes.chunk, len(tokens.prefix)
        drafts = [[d.ids[:-1] for d in reply.drafts.values()] for reply in replies]
        rows = sum(map(len, tokens.suffixes)) + sum(len(d) for own in drafts for d in own)
        if self._context is None and rows < chunk // 2:
            # So few queries share a pass with the context's end.
            cached = max(0, round(cached / chunk) - 1) * chunk
        stems = [np.concatenate([tokens.prefix[cached:], suffix]) for suffix in tokens.suffixes]
        with progress(label="Answers", unit="query", total=len(replies)) as bar:
            if (context := self._context) is None:
                context = self._passes.context(tokens.prefix[:cached], reader)
            size = chunk + len(tokens.prefix) - cached
            for pack in trees(stems, cached, size, drafts):
                self._run(pack, fork(context), len(tokens.prefix), replies, reader)
                bar.update(len(pack.rows))

    def _step(self) -> None:
        waiting, self._waiting = self._waiting, _Waiting()
        waiting.step_to_the_end(self._passes)

    def _run(
        self, pack: Pack, cache: Any, shared: int, replies: Sequence[Reply], reader: Reader | None
    ) -> None:
        child = pack.children()
        # For each draft, the rows that predict its tokens.
        paths = {
            (query, name): follow(child, rows[-1], draft.ids[:-1])
            for query, rows in pack.rows.items()
            for name, draft in replies[query].drafts.items()
        }
        read = sorted({rows[-1] for rows in pack.rows.values()}.union(*paths.values()))
        place = {row: index for index, row in enumerate(read)}
        logits = self._passes.logits(pack, cache, read, reader)
        best = greedy(logits)
        wanted = [token for query, name in paths for token in replies[query].drafts[name].ids]
        scores = iter(log_probs(logits, [place[r] for p in paths.values() for r in p], wanted))
        for (query, name), path in paths.items():
            own = [next(scores) for _ in path]
            replies[query].log_probs[name] = sum(own[replies[query].drafts[name].answer_start :])

        unfinished = []
        for query, rows in pack.rows.items():
            reply, path = replies[query], list(rows)
            reply.ids.append(best[place[path[-1]]])
            while not reply.done and (row := child.get((path[-1], reply.ids[-1]))) in place:
                path.append(row)
                reply.ids.append(best[place[row]])
            if not reply.done:
                keys = [pack.cached + row for row in path][shared - pack.cached :]
                unfinished.append((query, reply, keys))
        self._waiting.add(cache, self._contexts, shared, unfinished)
        if self._waiting.full(self._passes.chunk):
            self._step()


class _Waiting:
    """Queries that left their drafts, with the keys and values that they need to go on."""

    def __init__(self) -> None:
        self._replies: list[Reply] = []
        self._queries: list[int] = []
        self._contexts: list[int] = []
        self._next_positions: list[int] = []
        # A key belongs to a reply, by its index, or to a context, by its negated number.
        self._owners: list[int] = []
        self._positions: list[int] = []
        self._pieces: list[list[tuple[Tensor, Tensor]]] = []

    def full(self, chunk: int) -> bool:
        keys = len(self._owners)
        return (
            keys > min(_MOST_KEYS, _KEYS_PER_ROW * chunk) or keys * len(self._replies) > _MOST_PAIRS
        )

    def add(
        self, cache: Any, context: int, shared: int, unfinished: list[tuple[int, Reply, list[int]]]
    ) -> None:
        """Keep the context's `shared` first columns of `cache` once, and each reply's own."""
        if not unfinished:
            return
        kept: list[int] = []

        def keep(owner: int, own: Sequence[int], first_position: int) -> None:
            kept.extend(own)
            self._owners += [owner] * len(own)
            self._positions += range(first_position, first_position + len(own))

        if -context not in self._contexts:
            keep(-context, range(shared), 0)
        for query, reply, own in unfinished:
            keep(len(self._replies), own, shared)
            self._replies.append(reply)
            self._queries.append(query)
            self._contexts.append(-context)
            self._next_positions.append(shared + len(own))
        self._pieces.append([(each.keys, each.values) for each in columns(cache, kept).layers])

    def step_to_the_end(self, passes: Passes) -> None:
        cache = DynamicCache()
        for layer, pieces in enumerate(zip(*self._pieces, strict=True)):
            cache.update(*(torch.cat(each, dim=2) for each in zip(*pieces, strict=True)), layer)
        self._pieces.clear()
        while live := [index for index, reply in enumerate(self._replies) if not reply.done]:
            positions = [self._next_positions[index] for index in live]
            self._owners += live
            self._positions += positions
            owners = np.array(self._owners)
            mine = np.array([[index, self._contexts[index]] for index in live])
            step = Step(
                ids=np.array([self._replies[index].ids[-1] for index in live]),
                positions=np.array(positions),
                owners=np.array(self._queries)[live],
                key_positions=np.array(self._positions),
                own_keys=(owners == mine[:, :1]) | (owners == mine[:, 1:]),
            )
            tokens = greedy(passes.logits(step, cache, range(len(live))))
            for index, token in zip(live, tokens, strict=True):
                self._replies[index].ids.append(token)
                self._next_positions[index] += 1


def greedy(logits: Float[Tensor, "row vocabulary"]) -> list[int]:
    top, best = logits.max(dim=-1)
    if not top.isfinite().all():
        raise InterpError(
            "The model gave NaN or infinite logits. In half precision, try dtype float32 or "
            "bfloat16; otherwise check the weights."
        )
    return best.tolist()


def log_probs(
    logits: Float[Tensor, "row vocabulary"], rows: list[int], tokens: list[int]
) -> list[float]:
    return (logits[rows, tokens] - logits.logsumexp(dim=-1)[rows]).tolist() if rows else []
