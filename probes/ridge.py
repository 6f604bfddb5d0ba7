"""Ridge regression in closed form, for many targets at once."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cho_factor, cho_solve

from probes.samples import IGNORED


def class_targets(
    y: Int[np.ndarray, "sample labelling"], n_classes: int
) -> Float[np.ndarray, "sample labelling column"]:
    """Class indicators divided by each class's share, so that classes count equally.

    Two classes need one column: the second indicator minus the first. Every labelling is a
    shuffle of the first. An ignored sample's targets are zero.
    """
    real_y = y[y[:, 0] != IGNORED, 0]
    target_of_class = np.diag(len(real_y) / np.bincount(real_y, minlength=n_classes))
    if n_classes == 2:
        target_of_class = target_of_class[:, 1:] - target_of_class[:, :1]
    centred = target_of_class - target_of_class[real_y].mean(axis=0)
    targets = centred.astype(np.float32)[y]
    targets[y == IGNORED] = 0
    return targets


def ridge_predictions(
    z: Float[np.ndarray, "train feature"],
    targets: Float[np.ndarray, "train labelling column"],
    new: Float[np.ndarray, "test feature"],
    penalties: Sequence[float],
) -> Float[np.ndarray, "penalty test labelling column"]:
    """Fit ridge with an intercept on standardised features `z`, and predict for `new`.

    Penalties are per feature, because the Gram matrix's eigenvalues grow with their number.
    """
    z, new = z.astype(np.float32, copy=False), new.astype(np.float32, copy=False)
    flat = targets.reshape(len(z), -1)
    offset = flat.mean(axis=0)
    predictions = np.empty((len(penalties), len(new), flat.shape[1]), dtype=np.float32)
    predictions[:] = offset
    n_samples, n_features = z.shape
    if n_features > 0:
        centre = z.mean(axis=0)
        z, new = z - centre, new - centre
        # The two forms are equal; take the one with the smaller system.
        if n_samples < n_features:
            gram, left, right = z @ z.T, new @ z.T, flat - offset
        else:
            gram, left, right = z.T @ z, new, z.T @ flat
        for prediction, penalty in zip(predictions, penalties, strict=True):
            prediction += _solve_between(left, gram, penalty * n_features, right)
    return predictions.reshape(len(penalties), len(new), *targets.shape[1:])


def _solve_between(
    left: Float[np.ndarray, "test size"],
    gram: Float[np.ndarray, "size size"],
    penalty: float,
    right: Float[np.ndarray, "size target"],
) -> Float[np.ndarray, "test target"]:
    """`left @ inverse(gram + penalty * identity) @ right`, solved against the narrower side."""
    system = gram.copy().T  # Symmetric, and in Fortran order LAPACK needs no second copy.
    system[np.diag_indices_from(system)] += penalty
    try:
        factor = cho_factor(system, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        # With very many collinear samples, float32 rounding can exceed a weak penalty.
        values, vectors = np.linalg.eigh(gram.astype(np.float64))
        return (left @ vectors / (values.clip(0) + penalty)) @ (vectors.T @ right)
    if len(left) < right.shape[1]:
        return cho_solve(factor, left.T, check_finite=False).T @ right
    return left @ cho_solve(factor, right, check_finite=False)
