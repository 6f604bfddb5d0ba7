"""Greedy decoding, with the candidates' log-probabilities.

In the tree layout the candidates ride along as drafts, so one pass finishes every query whose
output is one of them. The others wait, and are then stepped together, across contexts too.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from interp.model.engine.bridge import Bridge
from interp.model.engine.caches import fork
from interp.model.engine.calling import Unembedding, forward
from interp.model.engine.edits import Edit
from interp.model.engine.layouts import run_plain
from interp.model.engine.logits import greedy, log_probs
from interp.model.engine.memory import explained
from interp.model.engine.packing import Pack, follow, trees, whole
from interp.model.engine.passes import Passes, Reader
from interp.model.engine.plain import plain_logits
from interp.model.engine.waiting import Waiting
from interp.model.text.completions import Completion
from interp.model.text.tokenised import TokenisedEpisode
from interp.model.text.tokens import Tokens
from interp.progress import progress


class PlainDecoder:
    """Each prompt in full and alone."""

    def __init__(self, bridge: Bridge, every_candidate: bool, edit: Edit | None) -> None:
        self._bridge, self._every_candidate, self._edit = bridge, every_candidate, edit
        self._completions: list[Completion] = []

    @torch.no_grad()
    def add(self, tokenised: TokenisedEpisode, reader: Reader | None = None) -> list[Completion]:
        tokens, completions = tokenised.tokens, tokenised.completions(self._every_candidate)
        if reader:
            run_plain(self._bridge, tokens, reader, self._edit)
        for completion in progress(completions, label="Answers", unit="query"):
            self._score_drafts(tokens, completion)
            if self._edit:
                self._decode_uncached(tokens, completion)
            else:
                self._decode(tokens, completion)
        self._completions += completions
        return completions

    def finish(self) -> list[Completion]:
        return self._completions

    def _score_drafts(self, tokens: Tokens, completion: Completion) -> None:
        for name, draft in completion.drafts.items():
            pack = whole(tokens, completion.query_id, draft.ids[:-1])
            logits = plain_logits(self._bridge, pack, range(-len(draft.ids), 0), self._edit)
            (scores,) = log_probs(logits, [range(len(draft.ids))], [draft.ids])
            completion.log_probs[name] = sum(scores[draft.answer_start :])

    def _decode_uncached(self, tokens: Tokens, completion: Completion) -> None:
        """For edits, which need every key: a model's own cache drops those outside its window."""
        while not completion.done:
            pack = whole(tokens, completion.query_id, completion.ids)
            completion.ids += greedy(plain_logits(self._bridge, pack, [-1], self._edit))

    def _decode(self, tokens: Tokens, completion: Completion) -> None:
        cache = None
        while not completion.done:
            ids = whole(tokens, completion.query_id, completion.ids).ids
            unread = ids if cache is None else ids[-1:]
            with explained(), Unembedding(self._bridge, [-1]) as unembedding:
                logits, cache = forward(
                    self._bridge,
                    unread,
                    "logits_and_cache",
                    past_key_values=cache,
                    use_cache=True,
                )
            completion.ids += greedy(unembedding.of(logits))


class TreeDecoder:
    """A completion is whole only after `finish`.

    Given a `context` that has been run, or passes with an edit, it takes only that episode.
    """

    def __init__(self, passes: Passes, every_candidate: bool, context: Any) -> None:
        self._passes, self._every_candidate, self._context = passes, every_candidate, context
        self._waiting = Waiting()
        self._completions: list[Completion] = []
        self._unfinished: list[tuple[Tokens, list[Completion]]] = []

    @torch.no_grad()
    def add(self, tokenised: TokenisedEpisode, reader: Reader | None = None) -> list[Completion]:
        tokens, completions = tokenised.tokens, tokenised.completions(self._every_candidate)

        def undo() -> None:
            self._start_over()
            for completion in completions:
                completion.reset()
            if reader:
                reader.reset()

        self._passes.fit(lambda: self._run_episode(tokens, completions, reader), undo)
        self._completions += completions
        self._unfinished = [
            (its_tokens, its_completions)
            for its_tokens, its_completions in [*self._unfinished, (tokens, completions)]
            if not all(completion.done for completion in its_completions)
        ]
        return completions

    @torch.no_grad()
    def finish(self) -> list[Completion]:
        self._passes.fit(self._step_waiting, undo=self._start_over)
        self._unfinished = []
        return self._completions

    def _start_over(self) -> None:
        """After running out of memory: the waiting queries' keys are lost, or half grown."""
        self._waiting = Waiting()
        for tokens, completions in self._unfinished:
            for completion in completions:
                completion.reset()
            self._run_episode(tokens, completions, None)

    def _step_waiting(self) -> None:
        waiting, self._waiting = self._waiting, Waiting()
        waiting.step_to_the_end(self._passes)

    def _run_episode(
        self, tokens: Tokens, completions: Sequence[Completion], reader: Reader | None
    ) -> None:
        # A draft's last token is only predicted, so it needs no row.
        drafts = [
            [draft.ids[:-1] for draft in completion.drafts.values()] for completion in completions
        ]
        shared, cached = len(tokens.prefix), self._tokens_to_cache(tokens, drafts)
        stems = [np.concatenate([tokens.prefix[cached:], suffix]) for suffix in tokens.suffixes]
        with progress(label="Answers", unit="query", total=len(completions)) as bar:
            context = self._context
            if context is None:
                context = self._passes.context(tokens.prefix[:cached], reader)
            size = self._passes.chunk + shared - cached
            for pack in trees(stems, cached, size, drafts, self._passes.unshared_from):
                self._run_pack(pack, fork(context), shared, completions, reader)
                bar.update(len(pack.rows))

    def _tokens_to_cache(self, tokens: Tokens, drafts: list[list[list[int]]]) -> int:
        """The whole context, unless the queries are so few that they share a pass with its end."""
        chunk, shared = self._passes.chunk, len(tokens.prefix)
        rows = sum(map(len, tokens.suffixes))
        rows += sum(len(draft) for of_query in drafts for draft in of_query)
        if self._context is not None or rows >= chunk // 2:
            return shared
        return max(0, round(shared / chunk) - 1) * chunk

    def _run_pack(
        self,
        pack: Pack,
        cache: Any,
        shared: int,
        completions: Sequence[Completion],
        reader: Reader | None,
    ) -> None:
        children = pack.children()
        # For each draft, the rows that predict its tokens.
        paths = {
            (query, name): follow(children, rows[-1], draft.ids[:-1])
            for query, rows in pack.rows.items()
            for name, draft in completions[query].drafts.items()
        }
        last_rows = {rows[-1] for rows in pack.rows.values()}
        unembedded = sorted(last_rows.union(*paths.values()))
        logits = self._passes.logits(pack, cache, unembedded, reader)
        best = dict(zip(unembedded, greedy(logits), strict=True))

        place = {row: index for index, row in enumerate(unembedded)}
        places = [[place[row] for row in path] for path in paths.values()]
        drafts = [completions[query].drafts[name] for query, name in paths]
        scores = log_probs(logits, places, [draft.ids for draft in drafts])
        for (query, name), draft, of_draft in zip(paths, drafts, scores, strict=True):
            completions[query].log_probs[name] = sum(of_draft[draft.answer_start :])

        for query, rows in pack.rows.items():
            completion = completions[query]
            path = _follow_greedy(completion, rows, best, children)
            if not completion.done:
                keys = [pack.cached + row for row in path]
                self._waiting.add(completion, shared, keys[shared - pack.cached :])
        self._waiting.take_keys(cache)
        if self._waiting.full(self._passes.chunk):
            self._step_waiting()


Decoder = PlainDecoder | TreeDecoder


def _follow_greedy(
    completion: Completion,
    prompt_rows: list[int],
    best: dict[int, int],
    children: dict[tuple[int, int], int],
) -> list[int]:
    """Extend the completion for as long as it stays on a draft. Returns the rows that it read."""
    path = list(prompt_rows)
    while True:
        completion.ids.append(best[path[-1]])
        row = children.get((path[-1], completion.ids[-1]))
        if completion.done or row is None or row not in best:
            return path
        path.append(row)
