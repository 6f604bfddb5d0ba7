"""Fitting, the fitted probe, its file, and folds."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probes
from probes import Probe, fit, grouped_folds
from probes.fitting import PENALTIES, choose_penalties
from probes.ridge import ridge_predictions

pytestmark = pytest.mark.filterwarnings("error")
METHODS = ["logistic", "mean-difference"]


def blobs(n_classes: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Unequal classes, on features of unequal scale."""
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(n_classes), [90, 30, 60][:n_classes])
    x = rng.normal(size=(len(y), 6)) + rng.normal(size=(n_classes, 6))[y]
    return x * [1, 10, 0.1, 3, 1, 50] + 7, y


def test_public_names() -> None:
    assert set(probes.__all__) == {"Probe", "Evaluation", "fit", "evaluate", "grouped_folds"}


@pytest.mark.parametrize("n_classes", [2, 3])
def test_logistic_matches_a_pipeline(n_classes: int) -> None:
    x, y = blobs(n_classes)
    groups = np.arange(len(y)) % 4
    (penalty,) = choose_penalties(StandardScaler().fit_transform(x), y[:, None], n_classes, groups)
    strength = {2: 4, 3: 3}[n_classes] / (penalty * 6)
    model = make_pipeline(StandardScaler(), LogisticRegression(C=strength, class_weight="balanced"))
    probe = fit(x, y, groups=groups)
    np.testing.assert_allclose(probe.scores(x), model.fit(x, y).decision_function(x), atol=1e-6)
    np.testing.assert_array_equal(probe.predict(x), model.predict(x))


@pytest.mark.parametrize("signal", [0, 0.2, 3])
def test_penalty_matches_grouped_cross_validation(signal: float) -> None:
    y, groups = np.arange(100) % 2, np.arange(100) // 20
    z = np.random.default_rng(0).normal(size=(100, 30)) + signal * y[:, None]
    split = LeaveOneGroupOut()
    scores = [cross_val_predict(Ridge(30 * p), z, y, groups=groups, cv=split) for p in PENALTIES]
    correlations = np.corrcoef(y, scores)[0, 1:]
    best = correlations.argmax() if correlations.max() > 0.2 else 0
    assert choose_penalties(z, y[:, None], 2, groups) == [PENALTIES[best]]


def test_a_signal_under_large_shared_variance_is_not_regularised_away() -> None:
    rng, y = np.random.default_rng(0), np.arange(1200) % 2
    x = rng.normal(size=(1200, 150)) @ (rng.normal(size=(150, 150)) / np.arange(1, 151)[:, None])
    x += 0.03 * y[:, None] * rng.normal(size=150)
    assert np.mean(fit(x[:200], y[:200]).predict(x[200:]) == y[200:]) > 0.65


@pytest.mark.parametrize(("width", "targets"), [(5, 2), (5, 30), (80, 2), (80, 30)])
def test_ridge_matches_scikit_learn(width: int, targets: int) -> None:
    rng = np.random.default_rng(0)
    z, t = rng.normal(1, size=(50, width)), rng.normal(2, size=(40, targets))
    ours = ridge_predictions(z[:40], t[..., None], z[40:], [0.1])[0, ..., 0]
    np.testing.assert_allclose(ours, Ridge(0.1 * width).fit(z[:40], t).predict(z[40:]), atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_mean_difference_is_the_nearest_centroid(n_classes: int) -> None:
    x, y = blobs(n_classes)
    probe, reference = fit(x, y, method="mean-difference"), NearestCentroid().fit(x, y)
    np.testing.assert_array_equal(probe.predict(x), reference.predict(x))
    towards = reference.centroids_ - reference.centroids_.mean(axis=0)
    towards /= np.linalg.norm(towards, axis=1, keepdims=True)
    np.testing.assert_allclose(probe.direction, towards[1] if n_classes == 2 else towards)


def test_direction_is_the_gradient_in_raw_space() -> None:
    x, y = blobs()
    probe = fit(x, y)
    gradient = probe.scores(np.eye(6)) - probe.scores(np.zeros((1, 6)))
    np.testing.assert_allclose(probe.direction, gradient / np.linalg.norm(gradient))
    assert x[y == 1].mean(axis=0) @ probe.direction > x[y == 0].mean(axis=0) @ probe.direction


@pytest.mark.parametrize("method", METHODS)
def test_constant_features_change_nothing(method: str) -> None:
    x, y = blobs()
    x = x.astype(np.float32)
    last_bit = np.where(y, np.float32(0.1), np.nextafter(np.float32(0.1), np.float32(1)))
    padded = np.column_stack([x, np.zeros_like(last_bit), last_bit])
    probe = fit(padded, y, method=method)
    padded[:, 6:] = 1e6
    np.testing.assert_allclose(probe.scores(padded), fit(x, y, method=method).scores(x), atol=1e-9)
    with pytest.raises(ValueError, match="no direction"):
        _ = fit(np.ones((4, 2)), [0, 1, 0, 1], method=method).direction


@pytest.mark.parametrize("classes", [(False, True), (-3, 7), ("1", "é", "中")])
def test_round_trip(classes: tuple[Any, ...], tmp_path: Path) -> None:
    x, y = blobs(len(classes))
    probe = fit(x, [classes[index] for index in y])
    probe.save(tmp_path / "probe")
    loaded = Probe.load(tmp_path / "probe")
    assert repr(loaded.classes) == repr(classes)
    np.testing.assert_array_equal(loaded.scores(x), probe.scores(x))
    np.testing.assert_array_equal(loaded.predict(x), probe.predict(x))
    assert [path.name for path in tmp_path.iterdir()] == ["probe"]


def test_probe_is_frozen_and_made_of_plain_arrays() -> None:
    x, y = blobs()
    probe = fit(x, y)
    np.testing.assert_array_equal(Probe(**dataclasses.asdict(probe)).scores(x), probe.scores(x))
    with pytest.raises(ValueError, match="read-only"):
        probe.weights[0] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        probe.method = "other"  # type: ignore[misc]
    with pytest.raises(ValueError, match="bias has shape"):
        dataclasses.replace(probe, bias=np.zeros(2))
    with pytest.raises(ValueError, match="5 features"):
        probe.scores(x[:, :5])


def test_damaged_and_newer_files(tmp_path: Path) -> None:
    path = tmp_path / "probe"
    fit(*blobs()).save(path)
    good, arrays = path.read_bytes(), {name: a.copy() for name, a in load_file(path).items()}
    for content in [b"", good[:-9], good[:-3] + bytes([good[-3] ^ 1]) + good[-2:]]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            Probe.load(path)
    for metadata, message in [(None, "not a probe"), ({"format_version": "2"}, "newer")]:
        save_file(arrays, path, metadata)
        with pytest.raises(ValueError, match=message):
            Probe.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def fail(descriptor: int) -> None:
        raise OSError("disk full")

    (tmp_path / "probe").write_bytes(b"old")
    monkeypatch.setattr("probes.storage.os.fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        fit(*blobs()).save(tmp_path / "probe")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.full((4, 2), np.nan)}, "NaN"),
        ({"labels": [0, 1, 0]}, "3 values for 4"),
        ({"labels": ["a"] * 4}, "two classes"),
        ({"labels": ["a", "b", "a", np.nan]}, "all str"),
        ({"labels": [0, 1, "0", "1"]}, "all str"),
        ({"labels": [0.5, 1.0, 0.5, 1.0]}, "all str"),
        ({"groups": [0, 1]}, "2 values for 4"),
        ({"groups": [0] * 4}, "two groups"),
        ({"method": "svm"}, "Unknown method"),
    ],
)
def test_fit_refuses(change: dict[str, Any], message: str) -> None:
    arguments: dict[str, Any] = {"x": np.eye(4), "labels": [0, 1, 0, 1], **change}
    with pytest.raises(ValueError, match=message):
        fit(**arguments)


def test_folds_keep_chains_of_keys_together() -> None:
    contexts = [0, 0, 1, 1, 2, 2, 3, 3]
    words = [("a", "b"), {"c"}, ["d"], ("b", "e"), "fa", (), "af", [0]]
    folds = grouped_folds(contexts, words, n_folds=3)
    assert [len(set(folds[rows])) for rows in ([0, 1, 2, 3], [4, 5], [6, 7])] == [1, 1, 1]
    assert set(folds) == {0, 1, 2}
    with pytest.raises(ValueError, match="into 3 group"):
        grouped_folds(contexts, words, n_folds=4)


def test_folds_are_even_and_seeded() -> None:
    contexts = np.repeat(np.arange(40), 4)
    folds = grouped_folds(contexts)
    assert np.bincount(folds).tolist() == [32] * 5
    assert (folds == grouped_folds(contexts)).all()
    assert (folds != grouped_folds(contexts, seed=1)).any()


@pytest.mark.parametrize(
    ("groupings", "n_folds", "message"),
    [
        ([], 2, "at least one"),
        ([[0, 1], [0]], 2, "lengths"),
        ([[0, 1]], 1, "at least 2"),
        ([[0, np.nan]], 2, "Keys must"),
    ],
)
def test_folds_refuse(groupings: list[Any], n_folds: int, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        grouped_folds(*groupings, n_folds=n_folds)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_a_tensor_with_a_gradient_fits_as_its_numbers_do(dtype: torch.dtype) -> None:
    x, y = blobs()
    tensor = torch.tensor(x, dtype=dtype, requires_grad=True)
    wanted = fit(np.array(tensor.tolist()), y)
    np.testing.assert_allclose(fit(tensor, y).direction, wanted.direction, rtol=1e-2)
