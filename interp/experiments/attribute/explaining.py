"""Which example made one answer wrong: the exact effects of masking and of deleting each."""

from collections.abc import Iterator
from math import nan
from typing import Any

import numpy as np
from jaxtyping import Float

from interp.dataset.variants import without
from interp.model.hooked import HookedModel
from interp.model.interventions import Block
from interp.model.runner import Runner

# Each deletion costs a run of the context.
_MOST_DELETED = 3


def explain(
    model: HookedModel,
    batch: Runner,
    queries: list[int],
    estimates: Float[np.ndarray, "query example layer head"],
) -> Iterator[dict[str, Any]]:
    """A row per chosen query and example, with changes in the answer's log-probability.

    Args:
        model: To run the shorter contexts on.
        batch: A runner of one episode, which is holding its context.
        queries: The numbers of the chosen ones.
        estimates: For all the episode's queries.
    """
    chosen = batch.with_queries(queries)
    (context,), (episode,) = chosen.context_ids, chosen.episodes
    kinds = {span.example: span.kind for span in episode.spans}
    before = _log_probs(chosen.force())
    masked = np.array([_log_probs(chosen.force([Block(examples=[n])])) for n in kinds]) - before

    deleted = np.full_like(masked, nan)
    for example in np.unique(np.argsort(-np.abs(masked), axis=0)[:_MOST_DELETED]):
        shorter = without(episode, {span for span in episode.spans if span.example == example})
        deleted[example] = _log_probs(model.runner([shorter], batch.layout).force_once()) - before

    for place, (query, completion) in enumerate(zip(queries, chosen.decode(), strict=True)):
        answered = completion.row()
        labels = {"context_id": context, "query_id": query}
        labels |= {name: answered[name] for name in ("output", "correct")}
        for example, kind in kinds.items():
            yield labels | {
                "example": example,
                "kind": kind,
                "estimate": estimates[query, example].sum(),
                "masked": masked[example, place],
                "deleted": deleted[example, place],
            }


def _log_probs(rows: list[dict[str, Any]]) -> Float[np.ndarray, " query"]:
    return np.array([row["logp_answer"] for row in rows])
