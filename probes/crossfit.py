"""Hold out each fold in turn, and fit every layer's probes on the rest."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import ThreadpoolController

from probes.fitting import fit_each
from probes.permutation import FoldTest
from probes.probe import decide, n_scores
from probes.ridge import class_targets
from probes.samples import IGNORED, Samples
from probes.scaling import Scaling

# The solver's Python code holds the interpreter lock, so more threads only wait for it.
MAX_THREADS = 4


@dataclass(frozen=True)
class HeldOut:
    """What the probes say of samples that they were not fitted on.

    Attributes:
        scores: The real probe's scores.
        guesses: The real probe's class indices and, with permutations, the control's.
        statistics: The permutation test's statistic for each null hypothesis and labelling.
    """

    scores: Float[np.ndarray, "sample layer row"]
    guesses: Int[np.ndarray, "probe sample layer"]
    statistics: Float[np.ndarray, "layer null labelling"]


@cache
def _blas() -> ThreadpoolController:
    """Finding the loaded libraries takes longer than fitting a small probe."""
    return ThreadpoolController().select(user_api="blas")


def cross_fit(
    train: Samples,
    test: Samples,
    train_y: Int[np.ndarray, "train labelling"],
    test_y: Int[np.ndarray, "test labelling"],
    probe_y: Int[np.ndarray, "train probe"],
    method: str,
) -> HeldOut:
    """Score each fold of `test` with probes fitted on the other folds of `train`.

    The test uses every labelling, of which the first is the real one. A probe is fitted to each
    column of `probe_y`: the real labels, then any control's.
    """
    n_test, n_layers, _ = test.x.shape
    n_labellings = train_y.shape[1]
    n_classes = len(train.classes)
    transfer = test is not train
    n_nulls = 3 if transfer else 1
    result = HeldOut(
        scores=np.empty((n_test, n_layers, n_scores(n_classes))),
        guesses=np.empty((probe_y.shape[1], n_test, n_layers), dtype=int),
        statistics=np.zeros((n_layers, n_nulls, n_labellings)),
    )
    # What one right answer of each class adds to balanced accuracy.
    credit = 1 / (n_classes * np.bincount(test.y[test.counted]))

    def fit_layer(layer: int, fold: int, fold_test: FoldTest) -> None:
        kept, held = train.folds != fold, test.folds == fold
        fitted = kept & train.counted
        train_x, test_x = train.x[fitted, layer], test.x[held, layer]
        scaling = Scaling.of(train_x)
        z = scaling.apply(train_x)
        probes = fit_each(z, scaling, probe_y[fitted], train.classes, method, train.folds[fitted])
        scores = [probe.scores(test_x) for probe in probes]
        result.scores[held, layer] = scores[0].reshape(len(test_x), -1)
        result.guesses[:, held, layer] = [decide(probe_scores) for probe_scores in scores]
        if n_labellings == 1:
            return
        if not train.counted.all():
            # Which samples are ignored depends on the labels, so the test's scaling must not.
            scaling = Scaling.of(train.x[kept, layer])
            z = scaling.apply(train.x[kept, layer])
        result.statistics[layer] += fold_test.statistics(z, scaling.apply(test_x))

    # Matrices this small gain more from a thread per layer than from BLAS's own threads.
    blas = _blas()
    threads = min([MAX_THREADS, *(library["num_threads"] for library in blas.info())])
    # scikit-learn edits the warning filters, which threads can leave changed: restore them.
    with warnings.catch_warnings(), blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        for fold in np.unique(test.folds).tolist():
            truth = test_y[test.folds == fold]
            taught = train_y[train.folds != fold]
            targets = class_targets(taught, n_classes)
            fold_test = FoldTest(targets, taught == IGNORED, truth, credit[truth], transfer)
            # Reading the results waits for every layer, and raises what a thread raised.
            list(pool.map(partial(fit_layer, fold=fold, fold_test=fold_test), range(n_layers)))
    return result
