"""Hold out each fold in turn, and fit every layer's probes on the rest."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import ThreadpoolController

from probes.fitting import fit_each
from probes.permutation import FoldTest
from probes.probe import decide, n_scores
from probes.ridge import class_targets
from probes.samples import Samples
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


def cross_fit(
    train: Samples,
    test: Samples,
    train_y: Int[np.ndarray, "train labelling"],
    test_y: Int[np.ndarray, "test labelling"],
    method: str,
) -> HeldOut:
    """Score each fold of `test` with probes fitted on the other folds of `train`.

    Labelling 0 is the real one, labelling 1 is also the control's, and the test uses them all.
    """
    n_test, n_layers, _ = test.x.shape
    n_labellings = train_y.shape[1]
    n_classes = len(train.classes)
    transfer = test is not train
    n_probes = min(2, n_labellings)
    n_nulls = 3 if transfer else 1
    result = HeldOut(
        scores=np.empty((n_test, n_layers, n_scores(n_classes))),
        guesses=np.empty((n_probes, n_test, n_layers), dtype=int),
        statistics=np.zeros((n_layers, n_nulls, n_labellings)),
    )
    # What one right answer of each class adds to balanced accuracy.
    credit = 1 / (n_classes * np.bincount(test.y))

    def fit_layer(layer: int, fold: int, fold_test: FoldTest) -> None:
        kept, held = train.folds != fold, test.folds == fold
        train_x, test_x = train.x[kept, layer], test.x[held, layer]
        scaling = Scaling.of(train_x)
        z = scaling.apply(train_x)
        y = train_y[kept, :n_probes]
        probes = fit_each(z, scaling, y, train.classes, method, train.folds[kept])
        scores = [probe.scores(test_x) for probe in probes]
        result.scores[held, layer] = scores[0].reshape(len(test_x), -1)
        result.guesses[:, held, layer] = [decide(probe_scores) for probe_scores in scores]
        if n_labellings > 1:
            result.statistics[layer] += fold_test.statistics(z, scaling.apply(test_x))

    # Matrices this small gain more from a thread per layer than from BLAS's own threads.
    blas = ThreadpoolController().select(user_api="blas")
    threads = min([MAX_THREADS, *(library["num_threads"] for library in blas.info())])
    # scikit-learn edits the warning filters, which threads can leave changed: restore them.
    with warnings.catch_warnings(), blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        for fold in np.unique(test.folds).tolist():
            truth = test_y[test.folds == fold]
            targets = class_targets(train_y[train.folds != fold], n_classes)
            fold_test = FoldTest(targets, truth, credit[truth], transfer)
            # Reading the results waits for every layer, and raises what a thread raised.
            list(pool.map(partial(fit_layer, fold=fold, fold_test=fold_test), range(n_layers)))
    return result
