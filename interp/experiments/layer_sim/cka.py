"""Linear centred kernel alignment (Kornblith et al., 2019), from what `layer-sim` stores."""

import numpy as np
from jaxtyping import Float, Int

# Cosines are stored in float32. Below this share of the whole, what centring leaves is rounding.
_LEAST_VARIANCE = 1e-5
_SHUFFLES = 199


def centred_grams(
    cosines: Float[np.ndarray, "layer query query"], norms: Float[np.ndarray, "layer query"]
) -> Float[np.ndarray, "layer query query"]:
    """Each layer's Gram matrix, centred and of norm 1. NaN where the queries do not differ."""
    grams = np.full(cosines.shape, np.nan)
    for layer, lengths in enumerate(norms.astype(np.float64)):
        scale = np.outer(lengths, lengths)
        gram = np.where(scale == 0, 0, cosines[layer] * scale)  # A zero vector's cosines are NaN.
        means = gram.mean(axis=0)
        centred = gram - means - means[:, None] + means.mean()
        if np.trace(centred) > _LEAST_VARIANCE * np.trace(gram):
            grams[layer] = centred / np.linalg.norm(centred)
    return grams


def linear_cka(
    first: Float[np.ndarray, "one query query"], second: Float[np.ndarray, "other query query"]
) -> Float[np.ndarray, "2 one other"]:
    """The CKA of every pair of layers, and its mean over all shuffles of one side's queries.

    That mean is far from zero where there are few queries for the width of the activations.
    """
    cka = first.reshape(len(first), -1) @ second.reshape(len(second), -1).T
    traces = np.outer(np.einsum("lqq->l", first), np.einsum("lqq->l", second))
    return np.stack([cka, traces / (first.shape[1] - 1)]).clip(0, 1)


def shuffled_within_kinds(
    first: Float[np.ndarray, "one query query"],
    second: Float[np.ndarray, "other query query"],
    kinds: Int[np.ndarray, " query"],
) -> Float[np.ndarray, "one other"]:
    """The mean CKA over all shuffles of one side's queries that keep each within its kind.

    Such a shuffle gives every entry of a Gram matrix the mean of its cell: of the entries with the
    same two kinds, where the diagonal counts apart.
    """
    pair_of_kinds = kinds[:, None] * (kinds.max() + 1) + kinds
    _, cells = np.unique(2 * pair_of_kinds + np.eye(len(kinds), dtype=int), return_inverse=True)
    cells = cells.ravel()
    first_sums = np.array([np.bincount(cells, gram.ravel()) for gram in first])
    second_sums = np.array([np.bincount(cells, gram.ravel()) for gram in second])
    return (first_sums / np.bincount(cells) @ second_sums.T).clip(0, 1)


def p_value_within_kinds(
    first: Float[np.ndarray, "pair query query"],
    second: Float[np.ndarray, "pair query query"],
    kinds: Int[np.ndarray, " query"],
) -> float:
    """How often a shuffle within kinds aligns these pairs of layers as well, their kinds apart."""
    orders = np.tile(np.arange(len(kinds)), (1 + _SHUFFLES, 1))
    rng = np.random.default_rng(0)
    for kind in np.unique(kinds):
        orders[1:, kinds == kind] = rng.permuted(orders[1:, kinds == kind], axis=1)
    # With the layers last, a shuffle copies whole rows.
    fixed = np.ascontiguousarray(_without_kinds(first, kinds).transpose(1, 2, 0))
    moved = np.ascontiguousarray(_without_kinds(second, kinds).transpose(1, 2, 0))
    shuffles = (moved.take(order, axis=0).take(order, axis=1) for order in orders)
    totals = np.array([np.vdot(fixed, shuffled) for shuffled in shuffles])
    # Cosines are stored in float32, and totals that differ only by their rounding are ties.
    return float(np.mean(totals >= totals[0] - 1e-9 * len(first)))


def _without_kinds(
    grams: Float[np.ndarray, "pair query query"], kinds: Int[np.ndarray, " query"]
) -> Float[np.ndarray, "pair query query"]:
    """The Gram matrices of the queries less their kind's mean, with a diagonal of zero.

    The kinds' means, and the lengths of a few outlying queries, would drown what else is shared.
    """
    same_kind = kinds[:, None] == kinds
    identity = np.eye(len(kinds))
    centring = identity - same_kind / same_kind.sum(axis=0)
    return centring @ grams @ centring * (1 - identity)
