"""Split samples into folds that share no key."""

from collections.abc import Collection, Hashable, Iterable

import numpy as np
from jaxtyping import Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from probes import inputs


def grouped_folds(
    *groupings: Collection[object], n_folds: int = 5, seed: int = 0
) -> Int[np.ndarray, " sample"]:
    """Give each sample a fold, so that samples which share any key are in the same fold.

    Each grouping gives every sample one key (its context) or a collection of keys (its words).
    A string is one key. Keys of different groupings are never compared with each other.
    """
    inputs.whole_number(n_folds, "n_folds", 2)
    inputs.whole_number(seed, "seed", 0)
    groups = _linked_groups(groupings)
    n_groups = len(np.unique(groups))
    if n_groups < n_folds:
        raise ValueError(
            f"Shared keys chain the {len(groups)} samples into {n_groups} group(s), too few for "
            f"{n_folds} folds: use fewer folds, or samples that share fewer keys."
        )
    return deal(groups, n_folds, seed)


def deal(
    groups: Int[np.ndarray, " sample"], n_folds: int, seed: int = 0
) -> Int[np.ndarray, " sample"]:
    """Give each group, largest first, to the fold that is smallest so far."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    filled = np.zeros(n_folds, dtype=int)
    fold_of_group = np.empty(len(sizes), dtype=int)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of_group[group] = fold = filled.argmin()
        filled[fold] += sizes[group]
    return fold_of_group[groups]


def _linked_groups(groupings: tuple[Collection[object], ...]) -> Int[np.ndarray, " sample"]:
    if not groupings or any(
        isinstance(grouping, str) or not isinstance(grouping, Collection) for grouping in groupings
    ):
        raise ValueError("Give at least one grouping, each a sequence with one entry per sample.")
    lengths = [len(grouping) for grouping in groupings]
    if len(set(lengths)) > 1 or not lengths[0]:
        raise ValueError(f"Groupings must have one entry per sample, but have lengths {lengths}.")
    links = [(sample, sample) for sample in range(lengths[0])]
    for grouping in groupings:
        first_holder: dict[Hashable, int] = {}
        for sample, entry in enumerate(grouping):
            links += [(sample, first_holder.setdefault(key, sample)) for key in _keys(entry)]
    graph = coo_array((np.ones(len(links)), tuple(np.transpose(links))))
    return connected_components(graph, directed=False)[1]


def _keys(entry: object) -> list[Hashable]:
    found = list(entry) if isinstance(entry, Iterable) and not isinstance(entry, str) else [entry]
    for key in found:
        # Keys that equal nothing (NaN) or hash by identity (tensors) would link no samples.
        if not isinstance(key, str | int | np.integer | np.bool_):
            raise ValueError(f"Keys must be str, int or bool, not {type(key).__name__}.")
    return found
