"""Fit probes, choosing their scaling and penalty from the training samples alone."""

import numpy as np
from jaxtyping import Float, Int, Real
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from probes import inputs
from probes.folds import deal
from probes.probe import METHODS, Probe, n_scores
from probes.ridge import class_targets, ridge_predictions
from probes.scaling import Scaling

# Ridge penalties per varying feature. The strongest comes first, so that it wins a tie.
PENALTIES = (1.0, 0.1, 0.01, 0.001)
DEFAULT_PENALTY = 0.1
INNER_FOLDS = 5


def fit(
    x: Real[np.ndarray, "sample feature"],
    labels: ArrayLike,
    *,
    method: str = "logistic",
    groups: ArrayLike | None = None,
) -> Probe:
    """Fit a probe that weights every class equally.

    Args:
        x: Activations, `[sample, feature]`.
        labels: Each sample's class, `[sample]`: all str, all int or all bool.
        method: "logistic" standardises the features and chooses its L2 penalty by
            cross-validation. "mean-difference" takes the nearest class mean in the raw space, and
            has nothing to choose.
        groups: Each sample's group, `[sample]`. The cross-validation keeps every group whole.

    Returns:
        The probe, fitted on all the samples.

    Raises:
        ValueError: If an argument is malformed, or there is only one class or one group.
    """
    inputs.choice(method, "method", METHODS)
    x = inputs.features(x, "sample, feature")
    classes, y = inputs.encode_labels(labels, len(x))
    if groups is None:
        # Dealing the samples out in order of class spreads each class evenly over the groups.
        rank_by_class = np.argsort(np.argsort(y, kind="stable"))
        group_ids = rank_by_class % INNER_FOLDS
    else:
        group_ids = inputs.codes(groups, "groups", len(x))
        if group_ids.max() == 0:
            raise ValueError("groups must hold at least two groups; leave it out if there is one.")
    scaling = Scaling.of(x)
    # NumPy and SciPy each bring a BLAS, and the solver makes their idle threads fight for cores.
    with threadpool_limits(limits=1, user_api="blas"):
        (probe,) = fit_each(scaling.apply(x), scaling, y[:, None], classes, method, group_ids)
    return probe


def fit_each(
    z: Float[np.ndarray, "sample varying"],
    scaling: Scaling,
    y: Int[np.ndarray, "sample labelling"],
    classes: tuple[inputs.Label, ...],
    method: str,
    groups: Int[np.ndarray, " sample"],
) -> list[Probe]:
    """Fit one probe to standardised features for each labelling, sharing the linear algebra."""
    rows = n_scores(len(classes))
    scale = scaling.scale
    if not scaling.varies.any():
        fits = [(np.zeros((rows, 0)), np.zeros(rows))] * y.shape[1]
    elif method == "logistic":
        penalties = choose_penalties(z, y, len(classes), groups)
        fits = [
            _logistic(z, labelling, penalty)
            for labelling, penalty in zip(y.T, penalties, strict=True)
        ]
    else:
        # One scale for all features keeps the direction equal to the raw difference of means.
        spread = scale[scaling.varies]
        common = np.sqrt(np.mean(spread**2))
        scale = np.full_like(scale, common)
        rescaled = z * (spread / common)
        fits = [_nearest_mean(rescaled, labelling, len(classes)) for labelling in y.T]
    probes = []
    for varying_weights, bias in fits:
        weights = np.zeros((rows, len(scale)))
        weights[:, scaling.varies] = varying_weights
        probes.append(
            Probe(
                classes=classes,
                method=method,
                mean=scaling.mean,
                scale=scale,
                weights=weights,
                bias=bias,
            )
        )
    return probes


def choose_penalties(
    z: Float[np.ndarray, "sample varying"],
    y: Int[np.ndarray, "sample labelling"],
    n_classes: int,
    groups: Int[np.ndarray, " sample"],
) -> list[float]:
    """For each labelling, the penalty whose cross-validated ridge scores correlate best with it.

    Ridge is logistic regression's second-order expansion at zero weights, and has a closed form.
    Squared error would not do: for a weak signal in directions of low variance, it prefers scores
    shrunk to nothing over noisy ones that classify well.
    """
    folds = deal(groups, INNER_FOLDS)
    if folds.max() == 0:  # A single group leaves nothing to hold out.
        return [DEFAULT_PENALTY] * y.shape[1]
    z = z.astype(np.float32)
    targets = class_targets(y, n_classes)
    targets /= targets.std(axis=0)
    scores = np.empty((len(PENALTIES), *targets.shape))
    for fold in np.unique(folds):
        held = folds == fold
        # Without the intercept, which runs against the held-out fold's own class shares.
        centred = targets[~held] - targets[~held].mean(axis=0)
        scores[:, held] = ridge_predictions(z[~held], centred, z[held], PENALTIES)
    scores -= scores.mean(axis=1, keepdims=True)
    spread = np.maximum(scores.std(axis=1), np.finfo(np.float32).eps)
    correlation = ((scores * targets).mean(axis=1) / spread).mean(axis=2)
    # Within two standard errors of zero the ranking is noise, and weak penalties are slow to fit.
    correlation[correlation < 2 / np.sqrt(len(z))] = 0
    return [PENALTIES[best] for best in correlation.argmax(axis=0)]


def _logistic(
    z: Float[np.ndarray, "sample varying"], y: Int[np.ndarray, " sample"], penalty: float
) -> tuple[Float[np.ndarray, "row varying"], Float[np.ndarray, " row"]]:
    counts = np.bincount(y)
    # C is set so that the loss's curvature at zero weights gives ridge's shrinkage.
    curvature = 1 / 4 if len(counts) == 2 else 1 / len(counts)
    model = LogisticRegression(C=1 / (curvature * penalty * z.shape[1]), max_iter=10_000)
    class_weights = counts.mean() / counts
    model.fit(z, y, sample_weight=class_weights[y])
    return model.coef_, model.intercept_


def _nearest_mean(
    z: Float[np.ndarray, "sample varying"], y: Int[np.ndarray, " sample"], n_classes: int
) -> tuple[Float[np.ndarray, "row varying"], Float[np.ndarray, " row"]]:
    means = np.stack([z[y == index].mean(axis=0) for index in range(n_classes)])
    bias = -np.square(means).sum(axis=1) / 2
    if n_classes == 2:
        return means[1:] - means[:1], bias[1:] - bias[:1]
    return means - means.mean(axis=0), bias - bias.mean()
