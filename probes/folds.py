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

    Args:
        *groupings: Each has an entry per sample, which is one key (its context) or a collection
            of keys (its words). A key is a str, an int or a bool, and a string is one key. Keys of
            different groupings are never compared with each other.
        n_folds: How many folds to make.
        seed: Decides the order in which groups of equal size are dealt.

    Returns:
        Each sample's fold, `[sample]`, from 0 to `n_folds - 1`.

    Raises:
        ValueError: If an argument is malformed, or shared keys leave fewer groups than folds.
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
    largest_first = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
    fold_sizes = np.zeros(n_folds, dtype=int)
    fold_of_group = np.empty(len(sizes), dtype=int)
    for group in largest_first:
        fold = fold_sizes.argmin()
        fold_of_group[group] = fold
        fold_sizes[fold] += sizes[group]
    return fold_of_group[groups]


def _linked_groups(groupings: tuple[Collection[object], ...]) -> Int[np.ndarray, " sample"]:
    """Number the sets of samples that a chain of shared keys connects."""
    n_samples = _count_samples(groupings)
    # A link to itself puts a sample that shares no key in the graph.
    links = [(sample, sample) for sample in range(n_samples)]
    for grouping in groupings:
        first_holder: dict[Hashable, int] = {}
        for sample, entry in enumerate(grouping):
            for key in _keys(entry):
                first_holder.setdefault(key, sample)
                links.append((sample, first_holder[key]))
    starts, ends = np.transpose(links)
    graph = coo_array((np.ones(len(links)), (starts, ends)))
    _, groups = connected_components(graph, directed=False)
    return groups


def _count_samples(groupings: tuple[Collection[object], ...]) -> int:
    all_sequences = all(
        isinstance(grouping, Collection) and not isinstance(grouping, str) for grouping in groupings
    )
    if not groupings or not all_sequences:
        raise ValueError("Give at least one grouping, each a sequence with one entry per sample.")
    lengths = [len(grouping) for grouping in groupings]
    if len(set(lengths)) > 1 or lengths[0] == 0:
        raise ValueError(f"Groupings must have one entry per sample, but have lengths {lengths}.")
    return lengths[0]


def _keys(entry: object) -> list[Hashable]:
    keys = list(entry) if isinstance(entry, Iterable) and not isinstance(entry, str) else [entry]
    for key in keys:
        # Keys that equal nothing (NaN) or hash by identity (tensors) would link no samples.
        if not isinstance(key, str | int | np.integer | np.bool_):
            raise ValueError(f"Keys must be str, int or bool, not {type(key).__name__}.")
    return keys
