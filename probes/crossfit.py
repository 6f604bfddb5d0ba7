"""Hold out each fold in turn, and fit every layer's probes on the rest."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import ThreadpoolController

from probes.fitting import fit_each
from probes.permutation import FoldTest
from probes.probe import decide
from probes.ridge import class_targets
from probes.samples import Samples
from probes.scaling import Scaling

# The solver's Python code holds the interpreter lock, so more threads only wait for it.
MAX_THREADS = 4


@dataclass(frozen=True)
class HeldOut:
    """`guesses` holds the real probe's class indices and, with permutations, the control's."""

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
    (n_test, n_layers, _), n_labellings = test.x.shape, train_y.shape[1]
    n_classes, transfer = len(train.classes), test is not train
    result = HeldOut(
        scores=np.empty((n_test, n_layers, 1 if n_classes == 2 else n_classes)),
        guesses=np.empty((min(2, n_labellings), n_test, n_layers), dtype=int),
        statistics=np.zeros((n_layers, 3 if transfer else 1, n_labellings)),
    )
    credit = 1 / (n_classes * np.bincount(test.y))

    def fit_layer(layer: int, fold: int, fold_test: FoldTest) -> None:
        kept, held = train.folds != fold, test.folds == fold
        x, new = train.x[kept, layer], test.x[held, layer]
        scaling = Scaling.of(x)
        z = scaling.apply(x)
        probes = fit_each(z, scaling, train_y[kept, :2], train.classes, method, train.folds[kept])
        scores = [probe.scores(new) for probe in probes]
        result.scores[held, layer] = scores[0].reshape(len(new), -1)
        result.guesses[:, held, layer] = [decide(each) for each in scores]
        if n_labellings > 1:
            result.statistics[layer] += fold_test.statistics(z, scaling.apply(new))

    # Matrices this small gain more from a thread per layer than from BLAS's own threads.
    blas = ThreadpoolController().select(user_api="blas")
    threads = min([MAX_THREADS, *(library["num_threads"] for library in blas.info())])
    # scikit-learn edits the warning filters, which threads can leave changed: restore them.
    with warnings.catch_warnings(), blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        for fold in np.unique(test.folds).tolist():
            truth = test_y[test.folds == fold]
            targets = class_targets(train_y[train.folds != fold], n_classes)
            fold_test = FoldTest(targets, truth, credit[truth], transfer)
            list(pool.map(fit_layer, range(n_layers), [fold] * n_layers, [fold_test] * n_layers))
    return result
