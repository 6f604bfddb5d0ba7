"""The permutation test: shuffled labels, a closed-form statistic, and corrected p-values."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from probes.ridge import ridge_predictions
from probes.samples import IGNORED, Samples, members

# Per varying feature. It is fixed, so the statistic is the same function of every labelling.
TEST_PENALTY = 0.1


def labellings(samples: Samples, permutations: int, seed: int) -> Int[np.ndarray, "sample n"]:
    """The real labels in column 0, then the test's shuffles.

    Those move whole contexts' labels within blocks. Without blocks, they move single labels within
    contexts, or else within folds. None crosses a fold, so training sets keep their class counts.
    """
    if samples.blocks is None or not permutations:
        return _single_labels_shuffled(samples, permutations, seed)
    blocks = samples.rows_by_block()
    if all((samples.y[rows] == samples.y[rows[0]]).all() for rows in blocks):
        raise ValueError(
            f"The contexts of every block have the same {samples.prefix}labels, so exchanging "
            "them changes nothing: leave the blocks out, or pass permutations=0."
        )
    y = np.tile(samples.y[:, None].astype(np.int32), (1, 1 + permutations))
    rng = np.random.default_rng([seed, 3])
    for rows in blocks:
        in_order = np.tile(np.arange(len(rows)), (permutations, 1))
        donors = rng.permuted(in_order, axis=1)
        y[rows.ravel(), 1:] = samples.y[rows[donors]].reshape(permutations, -1).T
    return y


def probe_labellings(
    samples: Samples, tested: Int[np.ndarray, "sample n"], seed: int
) -> Int[np.ndarray, "sample probe"]:
    """The real labels and, if `tested` holds any shuffle, the control's.

    The control moves single labels even in blocks. An exchange leaves many contexts with their own
    labels, from which a control would learn the real signal.
    """
    if samples.blocks is None or tested.shape[1] == 1:
        return tested[:, :2]
    return _single_labels_shuffled(samples, 1, seed)


def _single_labels_shuffled(
    samples: Samples, permutations: int, seed: int
) -> Int[np.ndarray, "sample n"]:
    y = np.tile(samples.y[:, None].astype(np.int32), (1, 1 + permutations))
    if not permutations:
        return y
    units = samples.folds if samples.units is None else samples.units
    groups = [rows[samples.counted[rows]] for rows in members(units)]
    if all(len(np.unique(samples.y[rows])) <= 1 for rows in groups):
        unit = "fold" if samples.contexts is None else "context"
        raise ValueError(
            f"Every {unit} holds a single class of {samples.prefix}labels, so shuffling within "
            f"{unit}s changes nothing: mix the classes, or pass permutations=0."
        )
    rng = np.random.default_rng([seed, 1])
    for rows in groups:
        y[rows, 1:] = rng.permuted(y[rows, 1:], axis=0)
    return y


@dataclass(frozen=True)
class FoldTest:
    """One fold's part of the test. `credit` is what a correct answer adds to the statistic."""

    targets: Float[np.ndarray, "train labelling column"]
    ignored: Bool[np.ndarray, "train labelling"]
    truth: Int[np.ndarray, "test labelling"]
    credit: Float[np.ndarray, "test labelling"]
    transfer: bool

    def statistics(
        self, z: Float[np.ndarray, "train varying"], new: Float[np.ndarray, "test varying"]
    ) -> Float[np.ndarray, "null labelling"]:
        """This fold's share of ridge's balanced accuracy, which adds up over folds."""
        scores = self._scores(z, new)
        nulls = [_earned(scores, self.truth, self.credit)]
        if self.transfer:
            # Transfer needs a signal on both sides. A probe fitted to noise can still split two
            # far-apart test classes by luck, and only shuffling one side alone shows that.
            only_train_shuffled = _earned(scores, self.truth[:, :1], self.credit[:, :1])
            only_test_shuffled = _earned(scores[:, :1], self.truth, self.credit)
            nulls += [only_train_shuffled, only_test_shuffled]
        return np.array(nulls)

    def _scores(
        self, z: Float[np.ndarray, "train varying"], new: Float[np.ndarray, "test varying"]
    ) -> Float[np.ndarray, "test labelling column"]:
        """Ridge's scores, where the ignored samples share whichever target makes its loss least.

        Each labelling ignores other samples, so leaving them out would take a solve for each.
        """
        if not self.ignored.any():
            return ridge_predictions(z, self.targets, new, [TEST_PENALTY])[0]
        marks = self.ignored[..., None].astype(np.float32)
        both = np.concatenate([self.targets, marks], axis=2)
        scores = ridge_predictions(z, both, np.vstack([z, new]), [TEST_PENALTY])[0]
        unexplained = marks - scores[: len(z), :, -1:]
        shared = -(unexplained * self.targets).sum(axis=0) / (unexplained * marks).sum(axis=0)
        held_out = scores[len(z) :]
        return held_out[..., :-1] + shared * held_out[..., -1:]


def _earned(
    scores: Float[np.ndarray, "test #labelling column"],
    truth: Int[np.ndarray, "test #labelling"],
    credit: Float[np.ndarray, "test #labelling"],
) -> Float[np.ndarray, " labelling"]:
    """The credit of the right guesses."""
    counted = (truth != IGNORED)[..., None]
    if counted.any() and not counted.all():
        # The ignored samples' target shifts all scores, so the rest are centred again.
        scores = scores - (scores * counted).sum(axis=0, dtype=np.float64) / counted.sum(axis=0)
    # Exactly counterbalanced features score zero; float32 rounding must not break that tie.
    scores = np.where(abs(scores) < 1e-5, 0, scores)
    two_classes = scores.shape[2] == 1
    guess = (scores[..., 0] > 0) if two_classes else scores.argmax(axis=2)
    return ((guess == truth) * credit).sum(axis=0)


def p_values(statistics: Float[np.ndarray, "layer null labelling"]) -> Float[np.ndarray, " layer"]:
    """Compare each layer with the shuffles' best layer, and keep the least favourable null."""
    real, shuffled = statistics[:, :, :1], statistics[:, :, 1:]
    best_shuffled = shuffled.max(axis=0)
    # Equal accuracies summed in another order differ in their last bits, and ties must count.
    at_least_as_good = (best_shuffled >= real - 1e-12).sum(axis=2)
    n_labellings = statistics.shape[2]
    return (1 + at_least_as_good.max(axis=1)) / n_labellings
