"""Scoring each query's usual answer without decoding, under one intervention after another."""

from itertools import islice
from typing import Any

from interp.model.bench import Bench
from interp.model.engine.replay import Ask
from interp.model.interventions import Intervention


class Forced:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._replies = bench, bench.replies()
        self._drafts = [reply.drafts["answer"] for reply in self._replies]
        self._replay = bench.replay(
            [
                Ask(query, tuple(draft.ids[:at]), (token,))
                for query, draft in enumerate(self._drafts)
                for at, token in enumerate(draft.ids)
            ]
        )

    def score(self, *interventions: Intervention) -> list[dict[str, Any]]:
        """A row per query. It is `correct` if greedy decoding would spell out these very tokens."""
        told, rows = iter(self._replay.ask(self._bench.resolve(*interventions))), []
        end_alike = self._bench.model._speller.end_alike
        for reply, draft in zip(self._replies, self._drafts, strict=True):
            own = list(islice(told, len(draft.ids)))
            *spelled, last = (each.best for each in own)
            rows.append(
                {
                    "kind": reply.query.kind,
                    "query": reply.query.text,
                    "answer": reply.query.answer,
                    "correct": spelled == draft.ids[:-1] and end_alike(last, draft.ids[-1]),
                    "logp_answer": sum(each.log_probs[0] for each in own[draft.answer_start :]),
                }
            )
        return rows
