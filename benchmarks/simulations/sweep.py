"""Answers whose difficulty depends on the context and the word, at three values of k."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from simulation import Simulation, Trial

from interp.experiments.sweep import verdicts
from interp.experiments.sweep.analysis import Sweep

# From 2 to 10, nothing changes. From 2 to 20, accuracy falls.
_K, _ACCURACY = np.array([2, 10, 20]), np.array([0.35, 0.35, 0.15])
_QUERY_WORDS = 360
# Standard deviations of the log of a loss, about as SmolLM2-135M has them on past-tense+swap.
_CONTEXT, _WORD, _CONTEXT_AT_K, _QUERY_AT_K = 0.2, 0.65, 0.2, 0.35
_SPREAD = np.linalg.norm([_CONTEXT, _WORD, _CONTEXT_AT_K, _QUERY_AT_K])
_SHIFT = -_SPREAD * stats.norm.ppf(_ACCURACY)
_LOG_PROBABILITY = -np.exp(_SHIFT + _SPREAD**2 / 2)


def _sweep(generator: np.random.Generator, contexts: int, queries: int) -> Sweep:
    """An answer is right where its loss is below 1."""
    shape = (len(_K), contexts, queries)
    words = generator.choice(generator.normal(0, _WORD, _QUERY_WORDS), (contexts, queries))
    shared = generator.normal(0, _CONTEXT, (contexts, 1)) + words
    at_k = generator.normal(0, _CONTEXT_AT_K, (len(_K), contexts, 1))
    loss = np.exp(_SHIFT[:, None, None] + shared + at_k + generator.normal(0, _QUERY_AT_K, shape))
    level, context, _ = np.indices(shape).reshape(3, -1)
    place = {"model": "simulated", "describe": False, "seed": 0}
    scores = {"correct": loss.ravel() < 1, "logp_answer": -loss.ravel(), "class": "other"}
    results = pd.DataFrame(place | {"k": _K[level], "context": context} | scores)
    return Sweep(results, pd.DataFrame(place | {"k": _K}))


def _held(table: pd.DataFrame, value: str, truth: np.ndarray) -> float:
    return np.mean((table[f"{value}_low"] <= truth) & (truth <= table[f"{value}_high"]))


def _trial(generator: np.random.Generator, contexts: int, queries: int) -> Trial:
    sweep = _sweep(generator, contexts, queries)
    means, changes = sweep.means(["k"]), sweep.changes("k", ["k"])
    covered = {}
    for name, value, truth in (
        ("accuracy", "accuracy", _ACCURACY),
        ("log-probability", "logp_answer", _LOG_PROBABILITY),
    ):
        covered[name] = _held(means, value, truth)
        covered[f"change in {name}"] = _held(changes, value, truth[1:] - truth[0])
    unchanged, fallen = (verdicts.short_answer(changes, 2, k) for k in (10, 20))
    return Trial(
        covered,
        claimed={"examples hurt or help": unchanged.startswith((verdicts.HURT, verdicts.HELP))},
        detected={"a fall from 0.35 to 0.15": fallen.startswith(verdicts.HURT)},
    )


def _at_size(contexts: int, queries: int, is_default: bool, runs: int) -> Simulation:
    truth = "context effects, skew, shared words"
    size = f"{contexts} contexts of {queries} {'queries' if queries > 1 else 'query'}"
    trial = partial(_trial, contexts=contexts, queries=queries)
    return Simulation("sweep", truth, size, is_default, trial, runs)


SIMULATIONS = [
    _at_size(6, 10, is_default=True, runs=1000),
    _at_size(2, 1, is_default=False, runs=200),
    _at_size(100, 10, is_default=False, runs=100),
]
