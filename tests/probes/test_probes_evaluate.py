"""Held-out evaluation, against scikit-learn and against data whose answer is known."""

from typing import Any

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from probes import evaluate, fit, grouped_folds, intervals, metrics
from probes.permutation import labellings
from probes.samples import Samples

pytestmark = pytest.mark.filterwarnings("error")

CONTEXTS = np.repeat(np.arange(20), 12)
FOLDS = CONTEXTS % 4
Y = np.arange(240) % 2
SPLIT: dict[str, Any] = {"folds": FOLDS, "contexts": CONTEXTS}
TEST_SPLIT: dict[str, Any] = {"test_folds": FOLDS, "test_contexts": CONTEXTS}


def noise(layers: int = 3, width: int = 10, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=(240, layers, width)).astype(np.float32)


def planted(y: np.ndarray = Y, size: float = 4, seed: int = 0) -> np.ndarray:
    x = noise(seed=seed)
    x[np.arange(240), 1, y] += size
    return x


@pytest.mark.parametrize("method", ["logistic", "mean-difference"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_signal_is_found_in_its_layer_only(method: str, n_classes: int) -> None:
    y = np.arange(240) % n_classes
    result = evaluate(planted(y), np.array(["a", "b", "c"])[y], method=method, **SPLIT)
    assert result.chance == 1 / n_classes
    assert min(result.accuracy[1], result.auc[1], result.ridge_accuracy[1]) > 0.95
    assert result.p_value[1] == 1 / 1000
    assert (result.p_value[[0, 2]] > 0.05).all()
    np.testing.assert_allclose(result.accuracy[[0, 2]], result.chance, atol=0.1)
    np.testing.assert_allclose(result.control_accuracy, result.chance, atol=0.1)
    np.testing.assert_array_equal(result.selectivity, result.accuracy - result.control_accuracy)
    assert not result.accuracy.flags.writeable


def test_p_values_of_noise_are_uniform_across_layers() -> None:
    smallest = [
        evaluate(
            noise(4, 3, seed), Y, folds=FOLDS % 2, method="mean-difference", permutations=39
        ).p_value.min()
        for seed in range(40)
    ]
    assert 0.38 < np.mean(smallest) < 0.68  # Without the correction it would be 0.2.


def test_a_leak_through_groups_needs_ungrouped_folds() -> None:
    rng = np.random.default_rng(0)
    words = np.repeat(np.arange(80), 3)
    x = rng.normal(size=(80, 1, 200))[words] + 0.1 * noise(1, 200)
    grouped = evaluate(x, words % 2, folds=grouped_folds(words), permutations=0)
    leaky = evaluate(x, words % 2, folds=np.arange(240) % 3, permutations=0)
    assert grouped.accuracy_interval[0, 0] < 0.5 < grouped.accuracy[0] + 0.15
    assert leaky.accuracy[0] > 0.95
    assert np.isnan([leaky.p_value, leaky.selectivity, leaky.ridge_accuracy]).all()


@pytest.mark.parametrize("pattern", [[0, 0, 1], [0, 0, 0, 1, 1, 2]])
def test_metrics_match_scikit_learn(pattern: list[int]) -> None:
    y = np.resize(pattern, 240)
    x = planted(y, size=1)
    result = evaluate(x, y, permutations=0, **SPLIT)
    aucs = []
    for fold in range(4):
        held = fold == FOLDS
        probe = fit(x[~held, 1], y[~held], groups=FOLDS[~held])
        np.testing.assert_array_equal(result.predictions[held, 1], probe.predict(x[held, 1]))
        scores = probe.scores(x[held, 1])
        if scores.ndim == 2:
            scores = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
        aucs.append(roc_auc_score(y[held], scores, multi_class="ovr"))
    assert result.auc[1] == pytest.approx(np.mean(aucs))
    assert result.accuracy[1] == pytest.approx(balanced_accuracy_score(y, result.predictions[:, 1]))
    accuracy, interval = metrics.balanced_accuracy(y, result.predictions, CONTEXTS)
    np.testing.assert_array_equal(accuracy, result.accuracy)
    np.testing.assert_array_equal(interval, result.accuracy_interval)


@pytest.mark.parametrize("width", [6, 200])
def test_p_value_matches_refitting_every_shuffle(width: int) -> None:
    y = np.resize([0, 0, 1], 240)
    x = noise(2, width)
    x[:, 1, :2] += 0.3 * y[:, None]
    shuffles = labellings(Samples.checked(x, y, FOLDS, CONTEXTS), 9, 0)
    assert (shuffles.reshape(20, 12, 10).sum(axis=1) == 4).all()
    model, split = make_pipeline(StandardScaler(), Ridge(0.1 * width)), PredefinedSplit(FOLDS)
    accuracies = np.empty((2, 10))
    for layer in range(2):
        guesses = cross_val_predict(model, x[:, layer], shuffles, cv=split) > 1 / 3
        accuracies[layer] = list(map(balanced_accuracy_score, shuffles.T, guesses.T))
    result = evaluate(x, y, permutations=9, method="mean-difference", **SPLIT)
    np.testing.assert_allclose(result.ridge_accuracy, accuracies[:, 0])
    count = (accuracies[:, 1:].max(axis=0) >= accuracies[:, :1] - 1e-9).sum(axis=1)
    np.testing.assert_allclose(result.p_value, (1 + count) / 10)


def test_held_out_samples_cannot_influence_their_probe() -> None:
    x, y = planted(size=1), Y.copy()
    before = evaluate(x, y, permutations=0, **SPLIT).predictions
    changed, watched = np.array_split(np.flatnonzero(FOLDS == 0), 2)
    x[changed, :, :3] = 1e4
    y[changed] = 1
    after = evaluate(x, y, permutations=0, **SPLIT).predictions
    np.testing.assert_array_equal(after[watched], before[watched])


def test_auc_ignores_each_folds_scale_and_weights_ties() -> None:
    scores = (noise(1, 1) + Y[:, None, None]).round().astype(float)
    weights = intervals.resamples(CONTEXTS, 240, 0)[:, :4]
    moved = scores * (10.0**FOLDS)[:, None, None] + 100 * FOLDS[:, None, None]
    np.testing.assert_array_equal(
        metrics.within_fold_auc(Y, moved, FOLDS, weights),
        metrics.within_fold_auc(Y, scores, FOLDS, weights),
    )
    expected = [roc_auc_score(Y, scores[:, 0, 0], sample_weight=column) for column in weights.T]
    np.testing.assert_allclose(metrics.within_fold_auc(Y, scores, 0 * FOLDS, weights)[0], expected)


@pytest.mark.parametrize("share_right", [0.5, 0.9, 1.0])
def test_an_interval_is_wilsons_for_half_the_independent_contexts(share_right: float) -> None:
    contexts, y = np.arange(21).repeat(4), np.arange(84) % 2
    right = np.arange(21) < share_right * 21
    predictions = np.where(right[contexts], y, 1 - y)[:, None]
    _, interval = metrics.balanced_accuracy(y, predictions, contexts)
    # Contexts that are wholly right or wrong count one each, less the mean's degree of freedom.
    worth = 84 / 2 if right.all() else 20 / 2
    z_scores = (right.mean() - interval[0]) / np.sqrt(
        (interval[0] * (1 - interval[0])).clip(1e-12) / worth
    )
    critical = stats.t.ppf(0.975, 20)
    np.testing.assert_allclose(z_scores, [critical, 0 if right.all() else -critical])


def test_without_contexts_samples_are_the_units() -> None:
    predictions = np.where(CONTEXTS < 10, Y, 1 - Y)[:, None]
    wanted = stats.binomtest(60, 120).proportion_ci(method="wilson")
    for contexts in (None, 0 * CONTEXTS):
        _, interval = metrics.balanced_accuracy(Y, predictions, contexts)
        np.testing.assert_allclose(interval[0], wanted, atol=0.005)


def test_a_class_in_one_context_leaves_the_interval_open() -> None:
    y = CONTEXTS == 0
    accuracy, interval = metrics.balanced_accuracy(y, y[:, None], CONTEXTS)
    assert accuracy.tolist() == [1] and interval.tolist() == [[0, 1]]


@pytest.mark.parametrize("method", ["logistic", "mean-difference"])
def test_constant_and_counterbalanced_features_score_exactly_chance(method: str) -> None:
    x = np.stack([np.ones((240, 10)), np.repeat(noise(1)[:120, 0], 2, axis=0)], axis=1)
    result = evaluate(x, Y, method=method, permutations=19, **SPLIT)
    np.testing.assert_allclose([result.accuracy, result.ridge_accuracy], 0.5)
    np.testing.assert_allclose(result.auc, 0.5, atol=1e-3)
    assert (result.p_value == 1).all()


def test_transfer() -> None:
    half = {name: values[:120] for name, values in TEST_SPLIT.items()}
    target = planted(seed=1)[:120]
    same = evaluate(planted(), Y, test_x=target, test_labels=Y[:120], **SPLIT, **half)
    flipped = evaluate(planted(), Y, test_x=target, test_labels=1 - Y[:120], **SPLIT, **half)
    assert same.predictions.shape == (120, 3)
    assert same.accuracy[1] > 0.95 > 0.05 > flipped.accuracy[1]
    assert (same.p_value[1], flipped.p_value[1]) == (1 / 1000, 1)


def test_transfer_to_the_same_samples_is_cross_validation() -> None:
    x = planted(size=0.5)
    plain = evaluate(x, Y, **SPLIT)
    transfer = evaluate(x, Y, test_x=x, test_labels=Y, **SPLIT, **TEST_SPLIT)
    np.testing.assert_array_equal(transfer.predictions, plain.predictions)
    np.testing.assert_array_equal(transfer.control_accuracy, plain.control_accuracy)
    assert (transfer.p_value >= plain.p_value).all()


def test_a_lucky_probe_of_noise_is_not_significant_transfer() -> None:
    target = noise(6, seed=1) + 10 * (Y[:, None, None] - 0.5)
    result = evaluate(noise(6), Y, test_x=target, test_labels=Y, **SPLIT, **TEST_SPLIT)
    assert result.ridge_accuracy.max() > 0.7
    assert result.p_value.min() > 0.05


TRANSFER = {"test_x": noise(), "test_labels": Y, **TEST_SPLIT}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": noise() * np.nan}, "NaN"),
        ({"labels": Y[1:]}, "239 values for 240"),
        ({"labels": 0 * Y}, "two classes"),
        ({"labels": FOLDS == 2}, "missing from training when fold 2"),
        ({"labels": CONTEXTS < 10}, "Every context holds a single class"),
        ({"labels": FOLDS < 2, "contexts": None}, "Every fold holds a single class"),
        ({"folds": 0 * FOLDS}, "two folds"),
        ({"folds": FOLDS.astype(str)}, "one int"),
        ({"folds": np.arange(240) % 5}, "Context 0 lies in several folds"),
        ({"method": "svm"}, "Unknown method"),
        ({"permutations": -1}, "permutations must"),
        ({"test_x": noise()}, "Transfer needs all"),
        ({**TRANSFER, "test_contexts": None}, "needs test_contexts"),
        ({**TRANSFER, "test_x": noise(2)}, "layers and features"),
        ({**TRANSFER, "test_labels": Y + 1}, "has classes"),
        ({**TRANSFER, "test_folds": FOLDS + 1}, "lacks"),
        ({**TRANSFER, "test_folds": 3 - FOLDS}, "different folds"),
    ],
)
def test_evaluate_refuses(change: dict[str, Any], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        evaluate(**{"x": noise(), "labels": Y, **SPLIT, **change})
