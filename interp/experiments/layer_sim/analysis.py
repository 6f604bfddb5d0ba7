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
    raw: Float[np.ndarray, "layer query query"]
    centred: Float[np.ndarray, "layer query query"]
    """After taking the layer's mean over all queries from each."""
    norms: Float[np.ndarray, "layer query"]
    spread: Float[np.ndarray, " layer"]
    """The size of the centred vectors, relative to the raw ones."""


def similarity(activations: Float[Tensor, "query layer ..."]) -> Similarity:
    """Both cosine matrices per layer, computed in float64. Heads are concatenated."""
    queries, layers = activations.shape[:2]
    raw, centred = np.empty((2, layers, queries, queries), dtype=np.float32)
    norms, spread = np.empty((layers, queries), dtype=np.float32), np.empty(layers)
    for layer in range(layers):
        vectors = activations[:, layer].flatten(1).cpu().double()
        offsets = vectors - vectors.mean(dim=0)
        raw[layer], centred[layer] = _cosines(vectors), _cosines(offsets)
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
    Pairs are named in the kinds' `order`, or else as they first occur.
    """
    labels = np.array(kinds)
    other = ~np.eye(len(labels), dtype=bool)

    def block(first: str, second: str) -> Float[np.ndarray, " layer"]:
        cells = np.outer(labels == first, labels == second) & other
        return matrices[:, cells].mean(axis=1, dtype=np.float64)

    return _within_and_between(block, order or kinds)


def length_contrasts(
    matrices: Float[np.ndarray, "layer query query"],
    kinds: Sequence[str],
    lengths: Sequence[int],
    order: Sequence[str] = (),
) -> dict[str, Float[np.ndarray, "2 layer"]]:
    """The same, with each query replaced by the others that are nearest to it in length.

    Its gap is the model's where length decides the activations or the kind, and about zero where
    length is unrelated to the kind.
    """
    labels, sizes = np.array(kinds), np.array(lengths, dtype=np.float32)
    distance = np.abs(sizes[:, None] - sizes)
    np.fill_diagonal(distance, np.inf)
    nearest = distance == distance.min(axis=1, keepdims=True)
    stand_ins = nearest / nearest.sum(axis=1, keepdims=True)
    place = {kind: index for index, kind in enumerate(dict.fromkeys(kinds))}
    weights = np.stack([stand_ins[labels == kind].mean(axis=0) for kind in place])
    # As in `contrasts`, no query is compared with itself.
    other = ~np.eye(len(labels), dtype=bool)
    sums = np.stack([weights @ (matrix * other) @ weights.T for matrix in matrices])
    with np.errstate(invalid="ignore"):
        means = sums / (weights @ other @ weights.T)
    return _within_and_between(lambda a, b: means[:, place[a], place[b]], order or kinds)


def _within_and_between(
    mean_of: Callable[[str, str], np.ndarray], kinds: Sequence[str]
) -> dict[str, Float[np.ndarray, "2 layer"]]:
    block = cache(mean_of)
    pairs = {
        pair_name(a, b): np.stack([(block(a, a) + block(b, b)) / 2, block(a, b)])
        for a, b in combinations(dict.fromkeys(kinds), 2)
    }
    return {ALL_KINDS: np.mean(list(pairs.values()), axis=0), **pairs}
