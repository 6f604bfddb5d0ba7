"""Folds for a probe on a user's prompts. No query's text lies on both sides of a split."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from interp.dataset import seeded as chance
from interp.dataset.episode import Episode
from interp.dataset.labels import folded
from interp.dataset.sampling.pools import FOLDS
from interp.errors import InterpError
from probes import grouped_folds


class _Asked(NamedTuple):
    context: int
    text: str
    kind: str
    fold: int | None


def with_folds(episodes: Sequence[Episode], seed: int) -> tuple[list[Episode], bool]:
    """The episodes with a fold on each query, and whether the folds hold out whole contexts.

    A repeated query has a fold only once: its copies would narrow intervals and shrink p-values.
    """
    asked = [
        _Asked(context, query.text, query.kind, query.fold)
        for context, episode in enumerate(episodes)
        for query in episode.queries
    ]
    given = [each.fold for each in asked if each.fold is not None]
    if 0 < len(given) < len(asked):
        raise InterpError(f"Only {len(given)} of {len(asked)} queries have a fold: give all one.")
    over_contexts = _over_contexts(asked, given, seed) if len(episodes) >= FOLDS else None
    folds = over_contexts or given or _over_queries(asked, seed)
    once: dict[tuple[object, ...], int] = {}
    for index in chance.permutation(len(asked), seed, "repeats"):
        context, text, kind, _ = asked[index]
        once.setdefault((context if over_contexts else None, text, kind), index)
    kept = set(once.values())
    for kind, count in Counter(asked[index].kind for index in sorted(kept)).items():
        if count < FOLDS:
            raise InterpError(
                f"A probe needs {FOLDS} distinct queries of each kind, and {kind!r} has {count}."
            )
    remaining = (fold if index in kept else None for index, fold in enumerate(folds))
    dealt = [
        replace(each, queries=tuple(replace(query, fold=next(remaining)) for query in each.queries))
        for each in episodes
    ]
    return dealt, over_contexts is not None


def _over_contexts(asked: list[_Asked], given: list[int], seed: int) -> list[int] | None:
    """Folds that share neither a context nor a query, if there are such."""
    groupings = [each.context for each in asked], [folded(each.text) for each in asked]
    if given:
        apart = all(len(set(zip(keys, given, strict=True))) == len(set(keys)) for keys in groupings)
        return given if apart else None
    try:
        folds = grouped_folds(*groupings, n_folds=FOLDS, seed=seed).tolist()
    except ValueError:
        return None
    # Shared queries can chain most contexts into one fold, which leaves little to train on.
    return folds if 2 * max(Counter(folds).values()) <= len(folds) else None


def _over_queries(asked: list[_Asked], seed: int) -> list[int]:
    """Each kind's texts, dealt in turn."""
    kind_of = {folded(each.text): each.kind for each in asked}
    order = sorted(chance.shuffled(sorted(kind_of), seed, "folds"), key=kind_of.__getitem__)
    fold_of = {text: place % FOLDS for place, text in enumerate(order)}
    return [fold_of[folded(each.text)] for each in asked]
