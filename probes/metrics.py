"""Balanced accuracy and AUC of held-out predictions, for each column of weights on the samples."""

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from probes import inputs
from probes.intervals import Estimate, resamples, with_interval
from probes.samples import several_contexts


def balanced_accuracy(
    labels: ArrayLike,
    predictions: Shaped[np.ndarray, "sample layer"],
    contexts: ArrayLike | None = None,
    *,
    seed: int = 0,
) -> Estimate:
    """Balanced accuracy per layer and its 95% interval, exactly as `evaluate` computes them.

    Args:
        labels: Each sample's class, `[sample]`.
        predictions: The predicted classes, `[sample, layer]`.
        contexts: Each sample's context or block, `[sample]`. Several are the interval's units.
        seed: For the grouping of very many units.

    Returns:
        The accuracy, `[layer]`, and the two ends of its interval, `[layer, 2]`.
    """
    inputs.whole_number(seed, "seed", 0)
    predictions = np.asarray(predictions)
    if predictions.ndim != 2 or predictions.size == 0:
        raise ValueError(f"predictions must be [sample, layer], not of shape {predictions.shape}.")
    classes, y = inputs.encode_labels(labels, len(predictions))
    truth = np.array(classes)[y, None]
    guesses = inputs.keys(predictions.ravel(), "predictions").reshape(predictions.shape)
    if (guesses.dtype.kind == "U") != (truth.dtype.kind == "U"):
        raise ValueError(f"predictions are {guesses.dtype}, but the classes are {classes}.")
    weights = resamples(several_contexts(contexts, len(y)), len(y), seed)
    return with_interval(mean_recall(y, guesses == truth, weights), y)


def mean_recall(
    y: Int[np.ndarray, " sample"],
    correct: Bool[np.ndarray, "sample layer"],
    weights: Float[np.ndarray, "sample resample"],
) -> Float[np.ndarray, "layer resample"]:
    """Balanced accuracy in each resample. NaN for one that misses a class."""
    members = [y == index for index in np.unique(y)]
    with np.errstate(invalid="ignore"):
        recalls = [correct[rows].T @ weights[rows] / weights[rows].sum(axis=0) for rows in members]
    return np.mean(recalls, axis=0)


def within_fold_auc(
    y: Int[np.ndarray, " sample"],
    scores: Float[np.ndarray, "sample layer row"],
    folds: Int[np.ndarray, " sample"],
    weights: Float[np.ndarray, "sample resample"],
) -> Float[np.ndarray, "layer resample"]:
    """Macro one-vs-rest AUC that ranks a sample only against others scored by the same probe."""
    if scores.shape[2] == 1:
        return _auc(y == 1, scores[..., 0], folds, weights)
    aucs = []
    for index in range(scores.shape[2]):
        # Log odds rank as softmax probabilities do, but do not saturate into ties.
        odds = scores[..., index] - logsumexp(np.delete(scores, index, axis=2), axis=2)
        aucs.append(_auc(y == index, odds, folds, weights))
    return np.mean(aucs, axis=0)


def _auc(
    positive: Bool[np.ndarray, " sample"],
    scores: Float[np.ndarray, "sample layer"],
    folds: Int[np.ndarray, " sample"],
    weights: Float[np.ndarray, "sample resample"],
) -> Float[np.ndarray, "layer resample"]:
    """Average the folds' AUCs, each weighted by positives × negatives / samples."""
    wins = np.zeros((scores.shape[1], weights.shape[1]))
    pairs = np.zeros(weights.shape[1])
    for fold in np.unique(folds):
        positives = (folds == fold) & positive
        negatives = (folds == fold) & ~positive
        positive_weights, negative_weights = weights[positives], weights[negatives]
        n_positive, n_negative = positive_weights.sum(axis=0), negative_weights.sum(axis=0)
        size = np.maximum(n_positive + n_negative, 1)
        pairs += n_positive * n_negative / size
        # Row i is the weight of the i negatives that score lowest.
        weight_below = np.zeros((len(negative_weights) + 1, weights.shape[1]))
        for layer, layer_scores in enumerate(scores.T):
            order = np.argsort(layer_scores[negatives])
            ranked = layer_scores[negatives][order]
            np.cumsum(negative_weights[order], axis=0, out=weight_below[1:])
            # A tie is half a win: average the weight strictly below and that at or below.
            beaten = weight_below[ranked.searchsorted(layer_scores[positives], "left")]
            beaten += weight_below[ranked.searchsorted(layer_scores[positives], "right")]
            wins[layer] += np.einsum("sr,sr->r", positive_weights, beaten) / 2 / size
    with np.errstate(invalid="ignore"):
        return wins / pairs
