"""Scoring each query's right answer without decoding, under one intervention after another."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from interp.model.engine.replay import Continuation, Prediction, Replay
from interp.model.engine.resolving import Changes
from interp.model.text.candidates import Draft
from interp.model.text.tokenised import TokenisedEpisode


class ForcedAnswers:
    def __init__(
        self, tokenised: TokenisedEpisode, replay_of: Callable[[Sequence[Continuation]], Replay]
    ) -> None:
        self._tokenised = tokenised
        candidates = tokenised.candidates(every_candidate=False)
        self._drafts = [of_query.drafts["answer"] for of_query in candidates]
        continuations = []
        for query, draft in enumerate(self._drafts):
            for length, token in enumerate(draft.ids):
                continuations.append(Continuation(query, tuple(draft.ids[:length]), (token,)))
        self._replay = replay_of(continuations)

    def score(self, interventions: Changes) -> list[dict[str, Any]]:
        """A row per query."""
        predictions, rows = iter(self._replay.predict(interventions)), []
        for query_id, draft in enumerate(self._drafts):
            query = self._tokenised.episode.queries[query_id]
            steps = list(islice(predictions, len(draft.ids)))
            rows.append(
                {
                    "context_id": self._tokenised.context_id,
                    "query_id": query_id,
                    "kind": query.kind,
                    "query": query.text,
                    "answer": query.answer,
                    "correct": self._is_greedy(draft, steps),
                    "logp_answer": sum(step.log_probs[0] for step in steps[draft.answer_start :]),
                }
            )
        return rows

    def _is_greedy(self, draft: Draft, steps: list[Prediction]) -> bool:
        """Whether greedy decoding would spell out these very tokens."""
        *spelled, last = (step.best for step in steps)
        ends_alike = self._tokenised.answer_tokenizer.end_alike(last, draft.ids[-1])
        return spelled == draft.ids[:-1] and ends_alike
