"""Cosine similarity between queries, and its means within and between kinds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from jaxtyping import Float
from torch import Tensor

from interp.dataset.labels import ALL_KINDS, pair_name


@dataclass(frozen=True)
class Similarity:
    """The cosines between the queries of one context."""

    raw: Float[np.ndarray, "layer query query"]
    centred: Float[np.ndarray, "layer query query"]
    """After taking the layer's mean over all queries from each."""
    norms: Float[np.ndarray, "layer query"]
    spread: Float[np.ndarray, " layer"]
    """The size of the centred vectors, relative to the raw ones."""


def similarity(activations: Float[Tensor, "query layer ..."]) -> Similarity:
    """Both cosine matrices per layer, computed in float64. Heads are concatenated."""
    queries, layers = activations.shape[:2]
    raw = np.empty((layers, queries, queries), dtype=np.float32)
    centred = np.empty_like(raw)
    norms = np.empty((layers, queries), dtype=np.float32)
    spread = np.empty(layers)
    for layer in range(layers):
        vectors = activations[:, layer].flatten(1).cpu().double()
        offsets = vectors - vectors.mean(dim=0)
        raw[layer] = _cosines(vectors)
        centred[layer] = _cosines(offsets)
        norms[layer] = vectors.norm(dim=1).numpy()
        spread[layer] = float(offsets.norm() / vectors.norm())
    return Similarity(raw, centred, norms, spread)


def _cosines(vectors: Float[Tensor, "query feature"]) -> Float[np.ndarray, "query query"]:
    # No epsilon: a vector of length zero has no direction, and NaN says so where 0 would mislead.
    units = vectors / vectors.norm(dim=1, keepdim=True)
    products = units @ units.T
    return ((products + products.T) / 2).clamp(-1, 1).numpy()


def contrasts(
    matrices: Float[np.ndarray, "layer query query"],
    kinds: Sequence[str],
    order: Sequence[str] = (),
) -> dict[str, Float[np.ndarray, "2 layer"]]:
    """The mean similarity within kinds and between them, without the diagonal.

    Every kind, and every pair of kinds, counts equally. Pooling the cells would let the largest
    kind decide `within`, which can turn the overall gap negative when each pair's is positive.

    Args:
        matrices: Each layer's similarity between queries.
        kinds: The kind of each query.
        order: The order in which pairs name their kinds. By default, as they first occur.

    Returns:
        For `all kinds`, and then for each pair such as `a vs b`, a `[2, layer]` array: the mean
        within kinds, then the mean between them.
    """
    labels = np.array(kinds)
    off_diagonal = ~np.eye(len(labels), dtype=bool)

    def block_mean(first: str, second: str) -> Float[np.ndarray, " layer"]:
        cells = np.outer(labels == first, labels == second) & off_diagonal
        return matrices[:, cells].mean(axis=1, dtype=np.float64)

    return _within_and_between(block_mean, order or kinds)


def length_contrasts(
    matrices: Float[np.ndarray, "layer query query"],
    kinds: Sequence[str],
    lengths: Sequence[int],
    order: Sequence[str] = (),
) -> dict[str, Float[np.ndarray, "2 layer"]]:
    """`contrasts`, with each query replaced by the others that are nearest to it in length.

    Its gap is the model's where length decides the activations or the kind, and about zero where
    length is unrelated to the kind. `lengths` has each query's number of tokens; the other
    arguments and the result are those of `contrasts`.
    """
    labels = np.array(kinds)
    stand_ins = _nearest_in_length(lengths)
    place = {kind: index for index, kind in enumerate(dict.fromkeys(kinds))}
    kind_weights = np.stack([stand_ins[labels == kind].mean(axis=0) for kind in place])
    # As in `contrasts`, no query is compared with itself.
    off_diagonal = ~np.eye(len(labels), dtype=bool)
    sums = np.stack(
        [kind_weights @ (matrix * off_diagonal) @ kind_weights.T for matrix in matrices]
    )
    with np.errstate(invalid="ignore"):
        means = sums / (kind_weights @ off_diagonal @ kind_weights.T)

    def block_mean(first: str, second: str) -> Float[np.ndarray, " layer"]:
        return means[:, place[first], place[second]]

    return _within_and_between(block_mean, order or kinds)


def _nearest_in_length(lengths: Sequence[int]) -> Float[np.ndarray, "query query"]:
    """Each row shares a weight of 1 among the other queries that are nearest to it in length."""
    sizes = np.array(lengths, dtype=np.float32)
    distance = np.abs(sizes[:, None] - sizes)
    np.fill_diagonal(distance, np.inf)
    nearest = distance == distance.min(axis=1, keepdims=True)
    return nearest / nearest.sum(axis=1, keepdims=True)


def _within_and_between(
    block_mean: Callable[[str, str], Float[np.ndarray, " layer"]], kinds: Sequence[str]
) -> dict[str, Float[np.ndarray, "2 layer"]]:
    mean_of = cache(block_mean)
    pairs = {}
    for first, second in combinations(dict.fromkeys(kinds), 2):
        within = (mean_of(first, first) + mean_of(second, second)) / 2
        between = mean_of(first, second)
        pairs[pair_name(first, second)] = np.stack([within, between])
    return {ALL_KINDS: np.mean(list(pairs.values()), axis=0), **pairs}
