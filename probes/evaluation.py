"""Measure probes on held-out samples, layer by layer, beside what could explain them away."""

from dataclasses import dataclass, field, fields

import numpy as np
from jaxtyping import Float, Real, Shaped
from numpy.typing import ArrayLike

from probes import inputs, intervals, metrics
from probes.crossfit import cross_fit
from probes.permutation import labellings, p_values, probe_labellings
from probes.probe import METHODS
from probes.samples import Samples


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """Held-out results per layer, as read-only arrays. Every accuracy is balanced.

    Attributes:
        accuracy: Mean recall over classes, with all folds pooled.
        accuracy_interval: Its 95% interval, over blocks, or else contexts, or else samples.
        auc: Macro one-vs-rest AUC within folds; NaN if a class shares no fold with another.
        auc_interval: Its 95% interval, likewise.
        control_accuracy: Accuracy of the same kind of probe on one shuffle of the labels.
        selectivity: `accuracy - control_accuracy`.
        ridge_accuracy: Accuracy of the ridge probe that the permutation test uses.
        p_value: Of `ridge_accuracy`, corrected by the maximum across layers.
        chance: One over the number of classes.
        classes: The distinct labels, sorted, without an ignored one.
        predictions: Held-out predicted labels; under transfer, those of the test set.
    """

    accuracy: Float[np.ndarray, " layer"]
    accuracy_interval: Float[np.ndarray, "layer 2"]
    auc: Float[np.ndarray, " layer"]
    auc_interval: Float[np.ndarray, "layer 2"]
    control_accuracy: Float[np.ndarray, " layer"]
    selectivity: Float[np.ndarray, " layer"]
    ridge_accuracy: Float[np.ndarray, " layer"]
    p_value: Float[np.ndarray, " layer"]
    chance: float
    classes: tuple[inputs.Label, ...]
    predictions: Shaped[np.ndarray, "sample layer"] = field(repr=False)

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if isinstance(value, np.ndarray):
                object.__setattr__(self, item.name, inputs.read_only(value))


def evaluate(
    x: Real[np.ndarray, "sample layer feature"],
    labels: ArrayLike,
    *,
    folds: ArrayLike,
    contexts: ArrayLike | None = None,
    blocks: ArrayLike | None = None,
    ignore: inputs.Label | None = None,
    method: str = "logistic",
    permutations: int = 999,
    seed: int = 0,
    test_x: Real[np.ndarray, "test layer feature"] | None = None,
    test_labels: ArrayLike | None = None,
    test_folds: ArrayLike | None = None,
    test_contexts: ArrayLike | None = None,
    test_blocks: ArrayLike | None = None,
) -> Evaluation:
    """Hold out each fold once, and measure one probe per layer.

    The `test_` arguments measure transfer: the probe trained without fold f of `x` is tested on
    fold f of `test_x`.

    Args:
        x: Activations, `[sample, layer, feature]`.
        labels: Each sample's class, `[sample]`: all str, all int or all bool.
        folds: Each sample's fold as an int, `[sample]`, such as `grouped_folds` gives.
        contexts: Each sample's context, `[sample]`. Labels are shuffled within contexts, and
            intervals are over contexts. With one context or none, labels are shuffled within
            folds and intervals are over samples.
        blocks: Each sample's block, `[sample]`, where a block's contexts ask the same queries in
            the same order. The test then exchanges whole contexts' labels within each block, and
            intervals are over blocks.
        ignore: With `blocks`, a label whose samples no probe is fitted to or scored on. They keep
            their places in their contexts, and the label moves with the others in the test.
        method: "logistic" or "mean-difference", as in `fit`.
        permutations: How many shuffles the test uses. 0 skips the test and the control, whose
            results are then NaN.
        seed: For the shuffles, and the grouping of very many units in the intervals.
        test_x: Other activations to test on, `[test, layer, feature]`.
        test_labels: Their classes, `[test]`, which are the same classes as in `labels`.
        test_folds: Their folds, `[test]`, each of which `folds` has too.
        test_contexts: Their contexts, `[test]`. Needed if `contexts` holds several.
        test_blocks: Their blocks, `[test]`. Needed with `blocks`.

    Returns:
        Each layer's held-out scores, with intervals, a control and a p-value.

    Raises:
        ValueError: If an argument is malformed, a context or a block lies in several folds, or a
            class lies in only one.
    """
    inputs.choice(method, "method", METHODS)
    inputs.whole_number(permutations, "permutations", 0)
    inputs.whole_number(seed, "seed", 0)
    train = Samples.checked(x, labels, folds, contexts, blocks, ignore)
    train.check_trainable()
    test = _test_samples(train, test_x, test_labels, test_folds, test_contexts, test_blocks, ignore)

    train_y = labellings(train, permutations, seed)
    test_y = train_y if test is train else labellings(test, permutations, seed)
    probe_y = probe_labellings(train, train_y, seed)
    held_out = cross_fit(train, test, train_y, test_y, probe_y, method)

    counted = test.counted
    y, guesses, scores = test.y[counted], held_out.guesses[:, counted], held_out.scores[counted]
    weights = intervals.resamples(test.units, len(test.y), seed)[counted]
    resampled_accuracy = metrics.mean_recall(y, guesses[0] == y[:, None], weights)
    resampled_auc = metrics.within_fold_auc(y, scores, test.folds[counted], weights)
    accuracy, accuracy_interval = intervals.with_interval(resampled_accuracy, y)
    auc, auc_interval = intervals.with_interval(resampled_auc, y)

    control = ridge_accuracy = p_value = np.full_like(accuracy, np.nan)
    if permutations:
        control_y = probe_labellings(test, test_y, seed)[counted, 1]
        correct = guesses[1] == control_y[:, None]
        not_resampled = weights[:, :1]
        control = metrics.mean_recall(control_y, correct, not_resampled)[:, 0]
        # Shares that add up to one can overshoot it in the last bit.
        ridge_accuracy = held_out.statistics[:, 0, 0].round(12)
        p_value = p_values(held_out.statistics)
    return Evaluation(
        accuracy=accuracy,
        accuracy_interval=accuracy_interval,
        auc=auc,
        auc_interval=auc_interval,
        control_accuracy=control,
        selectivity=accuracy - control,
        ridge_accuracy=ridge_accuracy,
        p_value=p_value,
        chance=1 / len(train.classes),
        classes=train.classes,
        predictions=np.array(train.classes)[held_out.guesses[0]],
    )


def _test_samples(
    train: Samples,
    x: ArrayLike | None,
    labels: ArrayLike | None,
    folds: ArrayLike | None,
    contexts: ArrayLike | None,
    blocks: ArrayLike | None,
    ignore: inputs.Label | None,
) -> Samples:
    """The samples to transfer to, or `train` itself where no `test_` argument is given."""
    if all(argument is None for argument in (x, labels, folds, contexts, blocks)):
        return train
    if x is None or labels is None or folds is None:
        raise ValueError("Transfer needs all of test_x, test_labels and test_folds.")
    if train.contexts is not None and contexts is None:
        raise ValueError("Transfer needs test_contexts when there are several contexts.")
    if train.blocks is not None and blocks is None:
        raise ValueError("Transfer needs test_blocks when there are blocks.")
    test = Samples.checked(x, labels, folds, contexts, blocks, ignore, prefix="test_")
    train.check_transfers_to(test)
    return test
