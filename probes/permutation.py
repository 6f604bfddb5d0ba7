"""The permutation test: shuffled labels, a closed-form statistic, and corrected p-values."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from probes.ridge import ridge_predictions
from probes.samples import Samples

# Per varying feature. It is fixed, so the statistic is the same function of every labelling.
TEST_PENALTY = 0.1


def labellings(samples: Samples, permutations: int, seed: int) -> Int[np.ndarray, "sample n"]:
    """The real labels in column 0, then shuffles within contexts, or else within folds.

    No shuffle crosses a fold, so every training set keeps its class counts.
    """
    y = np.tile(samples.y[:, None].astype(np.int32), (1, 1 + permutations))
    if not permutations:
        return y
    blocks = samples.folds if samples.contexts is None else samples.contexts
    # By first appearance, so that two sets with one layout get the same shuffles whatever
    # their contexts are called.
    members = [np.flatnonzero(blocks == block) for block in dict.fromkeys(blocks.tolist())]
    if all(len(np.unique(samples.y[rows])) == 1 for rows in members):
        unit = "fold" if samples.contexts is None else "context"
        raise ValueError(
            f"Every {unit} holds a single class of {samples.prefix}labels, so shuffling within "
            f"{unit}s changes nothing: mix the classes, or pass permutations=0."
        )
    rng = np.random.default_rng([seed, 1])
    for rows in members:
        y[rows, 1:] = rng.permuted(y[rows, 1:], axis=0)
    return y


@dataclass(frozen=True)
class FoldTest:
    """One fold's part of the test. `credit` is what a correct answer adds to the statistic."""

    targets: Float[np.ndarray, "train labelling column"]
    truth: Int[np.ndarray, "test labelling"]
    credit: Float[np.ndarray, "test labelling"]
    transfer: bool

    def statistics(
        self, z: Float[np.ndarray, "train varying"], new: Float[np.ndarray, "test varying"]
    ) -> Float[np.ndarray, "null labelling"]:
        """This fold's share of ridge's balanced accuracy, which adds up over folds."""
        scores = ridge_predictions(z, self.targets, new, [TEST_PENALTY])[0]
        # Exactly counterbalanced features score zero; float32 rounding must not break that tie.
        scores[abs(scores) < 1e-5] = 0
        two_classes = scores.shape[2] == 1
        guess = (scores[..., 0] > 0) if two_classes else scores.argmax(axis=2)
        nulls = [(guess == self.truth) * self.credit]
        if self.transfer:
            # Transfer needs a signal on both sides. A probe fitted to noise can still split two
            # far-apart test classes by luck, and only shuffling one side alone shows that.
            only_train_shuffled = (guess == self.truth[:, :1]) * self.credit[:, :1]
            only_test_shuffled = (guess[:, :1] == self.truth) * self.credit
            nulls += [only_train_shuffled, only_test_shuffled]
        return np.sum(nulls, axis=1)


def p_values(statistics: Float[np.ndarray, "layer null labelling"]) -> Float[np.ndarray, " layer"]:
    """Compare each layer with the shuffles' best layer, and keep the least favourable null."""
    real, shuffled = statistics[:, :, :1], statistics[:, :, 1:]
    best_shuffled = shuffled.max(axis=0)
    # Equal accuracies summed in another order differ in their last bits, and ties must count.
    at_least_as_good = (best_shuffled >= real - 1e-12).sum(axis=2)
    n_labellings = statistics.shape[2]
    return (1 + at_least_as_good.max(axis=1)) / n_labellings
