"""Folds for a probe on a user's prompts. No query's text lies on both sides of a split."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from interp.dataset import seeded
from interp.dataset.episode import Episode
from interp.dataset.labels import folded
from interp.dataset.sampling.pools import FOLDS
from interp.errors import InterpError
from probes import grouped_folds


class _PlacedQuery(NamedTuple):
    context: int
    text: str
    kind: str
    fold: int | None


def with_folds(episodes: Sequence[Episode], seed: int) -> tuple[list[Episode], bool]:
    """The episodes with a fold on each query, and whether the folds hold out whole contexts.

    A repeated query has a fold only once: its copies would narrow intervals and shrink p-values.
    """
    queries = [
        _PlacedQuery(context, query.text, query.kind, query.fold)
        for context, episode in enumerate(episodes)
        for query in episode.queries
    ]
    given = [query.fold for query in queries if query.fold is not None]
    if 0 < len(given) < len(queries):
        raise InterpError(f"Only {len(given)} of {len(queries)} queries have a fold: give all one.")
    context_folds = _over_contexts(queries, given, seed) if len(episodes) >= FOLDS else None
    whole_contexts = context_folds is not None
    folds = context_folds or given or _over_queries(queries, seed)
    kept = _without_repeats(queries, whole_contexts, seed)
    for kind, count in Counter(queries[index].kind for index in sorted(kept)).items():
        if count < FOLDS:
            raise InterpError(
                f"A probe needs {FOLDS} distinct queries of each kind, and {kind!r} has {count}."
            )
    folds_in_order = (fold if index in kept else None for index, fold in enumerate(folds))
    dealt = []
    for episode in episodes:
        with_fold = tuple(replace(query, fold=next(folds_in_order)) for query in episode.queries)
        dealt.append(replace(episode, queries=with_fold))
    return dealt, whole_contexts


def _without_repeats(queries: list[_PlacedQuery], per_context: bool, seed: int) -> set[int]:
    """The index of one random copy of each query: in each context, or else in all together."""
    chosen: dict[tuple[int | None, str, str], int] = {}
    for index in seeded.permutation(len(queries), seed, "repeats"):
        query = queries[index]
        context = query.context if per_context else None
        chosen.setdefault((context, query.text, query.kind), index)
    return set(chosen.values())


def _over_contexts(queries: list[_PlacedQuery], given: list[int], seed: int) -> list[int] | None:
    """Folds that share neither a context nor a query, if there are such."""
    contexts = [query.context for query in queries]
    texts = [folded(query.text) for query in queries]
    if given:
        apart = _one_fold_each(contexts, given) and _one_fold_each(texts, given)
        return given if apart else None
    try:
        folds = grouped_folds(contexts, texts, n_folds=FOLDS, seed=seed).tolist()
    except ValueError:
        return None
    # Shared queries can chain most contexts into one fold, which leaves little to train on.
    return folds if 2 * max(Counter(folds).values()) <= len(folds) else None


def _one_fold_each(groups: Sequence[int | str], folds: list[int]) -> bool:
    return len(set(zip(groups, folds, strict=True))) == len(set(groups))


def _over_queries(queries: list[_PlacedQuery], seed: int) -> list[int]:
    """Each kind's texts, dealt in turn."""
    kind_of = {folded(query.text): query.kind for query in queries}
    shuffled = seeded.shuffled(sorted(kind_of), seed, "folds")
    order = sorted(shuffled, key=lambda text: kind_of[text])
    fold_of = {text: place % FOLDS for place, text in enumerate(order)}
    return [fold_of[folded(query.text)] for query in queries]
