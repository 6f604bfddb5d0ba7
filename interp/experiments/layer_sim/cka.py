"""Linear centred kernel alignment (Kornblith et al., 2019), from what `layer-sim` stores."""

import numpy as np
from jaxtyping import Float

# Cosines are stored in float32. Below this share of the whole, what centring leaves is rounding.
_LEAST_VARIANCE = 1e-5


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
    return np.stack([cka, traces / (first.shape[1] - 1)])
