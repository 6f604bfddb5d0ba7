"""Blocks of contexts that ask the same queries, and the label that a probe ignores."""

from typing import Any

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler

from probes import evaluate, metrics
from probes.permutation import labellings
from probes.samples import Samples

pytestmark = pytest.mark.filterwarnings("error")

CONTEXTS = np.arange(24).repeat(8)
BLOCKS = CONTEXTS // 4
FOLDS = BLOCKS % 3
SYMBOLS = np.arange(192) % 4
CELLS = SYMBOLS ^ (CONTEXTS % 4)
Y = CELLS % 2
WITH_IGNORED = np.array([1, 0, 0, -1])[CELLS]
SPLIT: dict[str, Any] = {"folds": FOLDS, "contexts": CONTEXTS, "blocks": BLOCKS}


def planted(size: float, seed: int = 0) -> np.ndarray:
    x = np.random.default_rng(seed).normal(size=(192, 2, 12))
    x[:, 1, :2] += size * np.column_stack([CELLS // 2, CELLS % 2])
    return x


def test_a_shuffle_hands_each_context_the_labels_of_one_in_its_block() -> None:
    y = np.random.default_rng(0).integers(50, size=192) % 5
    shuffles = labellings(Samples.checked(planted(0), y, FOLDS, CONTEXTS, BLOCKS), 300, 0)
    vectors = shuffles.T.reshape(301, 6, 4, 8).tolist()
    for block in range(6):
        assert all(sorted(shuffle[block]) == sorted(vectors[0][block]) for shuffle in vectors)
        assert len({str(shuffle[block]) for shuffle in vectors}) == 24


def test_the_contexts_rows_may_be_interleaved() -> None:
    order = np.arange(192).reshape(24, 8).T.ravel()
    x, split = planted(0.7), {name: values[order] for name, values in SPLIT.items()}
    interleaved = evaluate(x[order], Y[order], permutations=39, **split)
    in_order = evaluate(x, Y, permutations=39, **SPLIT)
    np.testing.assert_array_equal(interleaved.p_value, in_order.p_value)


def test_queries_that_move_together_fool_only_the_test_without_blocks() -> None:
    smallest = []
    for seed in range(30):
        x = np.random.default_rng(seed).normal(size=(24, 4, 2, 6))[CONTEXTS, SYMBOLS].repeat(3, 0)
        split = {name: values.repeat(3) for name, values in SPLIT.items()}
        options: dict[str, Any] = {"method": "mean-difference", "permutations": 39}
        with_blocks = evaluate(x, Y.repeat(3), **split, **options)
        without = evaluate(x, Y.repeat(3), **split | {"blocks": None}, **options)
        smallest.append([with_blocks.p_value.min(), without.p_value.min()])
    assert 0.38 < np.mean(smallest, axis=0)[0] < 0.68
    false_claims = np.sum(np.array(smallest) <= 0.05, axis=0)
    assert false_claims[0] <= stats.binom.ppf(0.99, 30, 0.05) < false_claims[1]


def test_ignored_samples_are_neither_fitted_nor_scored() -> None:
    x, rows = planted(2), WITH_IGNORED >= 0
    result = evaluate(x, WITH_IGNORED, ignore=-1, permutations=99, **SPLIT)
    dropped = evaluate(x[rows], WITH_IGNORED[rows], folds=FOLDS[rows], contexts=BLOCKS[rows])
    assert result.classes == (0, 1)
    np.testing.assert_array_equal(result.predictions[rows], dropped.predictions)
    np.testing.assert_allclose(result.accuracy_interval, dropped.accuracy_interval)
    np.testing.assert_allclose(result.auc_interval, dropped.auc_interval)
    np.testing.assert_allclose(result.ridge_accuracy[1], dropped.ridge_accuracy[1], atol=0.05)
    np.testing.assert_allclose(result.control_accuracy, 0.5, atol=0.15)
    assert result.p_value[1] == 0.01 and result.p_value[0] > 0.05


def test_the_p_value_with_an_ignored_label_matches_refitting_every_shuffle() -> None:
    x = planted(0.6)
    samples = Samples.checked(x, WITH_IGNORED, FOLDS, CONTEXTS, BLOCKS, ignore=-1)

    def accuracy(features: np.ndarray, y: np.ndarray) -> float:
        guesses = np.empty(192, dtype=int)
        for fold in range(3):
            held = fold == FOLDS
            z = StandardScaler().fit(features[~held]).transform(features)
            # A feature of huge scale is not penalised: it gives the ignored their own intercept.
            train = np.column_stack([z, 1e4 * (y < 0)])[~held]
            ridge = Ridge(0.1 * 12).fit(train, y[~held])
            scores = z[held] @ ridge.coef_[:-1]
            guesses[held] = scores > scores[y[held] >= 0].mean()
        return balanced_accuracy_score(y[y >= 0], guesses[y >= 0])

    shuffles = labellings(samples, 9, 0).T
    accuracies = np.array([[accuracy(x[:, layer], y) for y in shuffles] for layer in range(2)])
    result = evaluate(x, WITH_IGNORED, ignore=-1, permutations=9, **SPLIT)
    np.testing.assert_allclose(result.ridge_accuracy, accuracies[:, 0])
    count = (accuracies[:, 1:].max(axis=0) >= accuracies[:, :1] - 1e-9).sum(axis=1)
    np.testing.assert_allclose(result.p_value, (1 + count) / 10)


def test_intervals_are_over_blocks() -> None:
    result = evaluate(planted(1), Y, permutations=0, **SPLIT)
    _, interval = metrics.balanced_accuracy(Y, result.predictions, BLOCKS)
    np.testing.assert_array_equal(result.accuracy_interval, interval)


def test_transfer_between_blocks() -> None:
    test = {f"test_{name}": values for name, values in SPLIT.items()}
    test |= {"test_x": planted(4, seed=1), "test_labels": WITH_IGNORED}
    result = evaluate(planted(4), WITH_IGNORED, ignore=-1, permutations=99, **SPLIT, **test)
    assert result.accuracy[1] > 0.85 and result.p_value[1] < 0.05 < result.p_value[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"contexts": None}, "needs several contexts"),
        ({"blocks": SYMBOLS}, "Context 0 lies in several blocks"),
        ({"blocks": BLOCKS // 2}, "Block 0 lies in several folds"),
        ({"contexts": np.r_[1, CONTEXTS[1:]]}, r"have \[7, 9, 8, 8\] samples"),
        ({"labels": SYMBOLS}, "the same labels"),
        ({"ignore": "0"}, "no such label"),
        ({"ignore": 0}, "two classes"),
        ({"ignore": -1, "labels": WITH_IGNORED, "blocks": None}, "ignore needs blocks"),
        (
            {
                "test_x": planted(0),
                "test_labels": Y,
                "test_folds": FOLDS,
                "test_contexts": CONTEXTS,
            },
            "needs test_blocks",
        ),
    ],
)
def test_evaluate_refuses(change: dict[str, Any], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        evaluate(**{"x": planted(0), "labels": Y, **SPLIT, **change})
