"""What each probe is asked, what it is given, and its results as rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from sklearn.decomposition import PCA

import probes
from interp.dataset.definition import COMPOSITE
from interp.dataset.episode import Episode
from interp.model.tokens import Tokens
from probes.metrics import balanced_accuracy

_KINDS = (COMPOSITE, "simple1", "simple2", "simple3")
# Each question's label for each kind of query. Kinds that it does not name are left out.
QUESTIONS: dict[str, dict[str, Any]] = {
    "composite": {kind: kind == COMPOSITE for kind in _KINDS},
    "kind": {kind: kind for kind in _KINDS},
    "skill1": {COMPOSITE: True, "simple1": True, "simple2": False, "neither": False},
    "skill2": {COMPOSITE: True, "simple1": False, "simple2": True, "neither": False},
    "xor": {COMPOSITE: False, "simple1": True, "simple2": True, "neither": False},
}


@dataclass(frozen=True)
class Samples:
    """Every query of a design, with its features."""

    x: Float[np.ndarray, "query layer feature"]
    kinds: Shaped[np.ndarray, " query"]
    folds: Int[np.ndarray, " query"]
    contexts: Int[np.ndarray, " query"]

    @classmethod
    def of(cls, episodes: Sequence[Episode], x: Float[np.ndarray, "_ _ _"]) -> "Samples":
        rows = [(q.kind, q.fold, n) for n, episode in enumerate(episodes) for q in episode.queries]
        return cls(x, *map(np.array, zip(*rows, strict=True)))

    def centred(self) -> "Samples":
        """Less each context's mean, which uses no label. Contexts differ more than kinds do."""
        x = np.empty_like(self.x)
        for context in np.unique(self.contexts):
            rows = self.contexts == context
            x[rows] = self.x[rows] - self.x[rows].mean(axis=0, dtype=np.float64)
        return replace(self, x=x)

    def asked(self, question: str) -> dict[str, np.ndarray]:
        """The queries that a question is about, as the arguments of `probes.evaluate`."""
        rows = np.isin(self.kinds, list(QUESTIONS[question]))
        return {
            "x": self.x[rows],
            "labels": np.array([QUESTIONS[question][kind] for kind in self.kinds[rows]]),
            "folds": self.folds[rows],
            "contexts": self.contexts[rows],
        }


def token_counts(episodes: Sequence[Episode], tokens: Sequence[Tokens]) -> Samples:
    """Each query's length, and how often it holds each token that occurs in every fold.

    Other tokens belong to words that no probe meets on both sides of a split: they could only add
    noise, and so make this baseline look weaker than it is.
    """
    queries = [ids for each in tokens for ids in each.suffixes]
    by_fold: dict[int | None, set[int]] = {}
    for query, ids in zip((q for each in episodes for q in each.queries), queries, strict=True):
        by_fold.setdefault(query.fold, set()).update(ids.tolist())
    common = np.array(sorted(set.intersection(*by_fold.values())))
    counts = [[len(ids), *(ids[:, None] == common).sum(axis=0)] for ids in queries]
    return Samples.of(episodes, np.array(counts, dtype=np.float32)[:, None])


def scores(found: probes.Evaluation) -> pd.DataFrame:
    """A row per layer."""
    return pd.DataFrame(
        {
            **_with_interval("accuracy", found.accuracy, found.accuracy_interval),
            **_with_interval("auc", found.auc, found.auc_interval),
            "selectivity": found.selectivity,
            "ridge_accuracy": found.test_accuracy,
            "p_value": found.p_value,
            "chance": found.chance,
        }
    )


def both_skills(
    samples: Samples, first: probes.Evaluation, second: probes.Evaluation, seed: int
) -> pd.DataFrame:
    """Composite against simple, answered by the AND of the two skills' held-out predictions."""
    asked = samples.asked("composite")
    guesses = (first.predictions & second.predictions)[samples.kinds != "neither"]
    found = balanced_accuracy(asked["labels"], guesses, asked["contexts"], seed=seed)
    return pd.DataFrame({**_with_interval("accuracy", *found), "chance": 0.5})


def principal_components(samples: Samples) -> Float[np.ndarray, "layer query 2"]:
    pca = PCA(2, svd_solver="randomized", random_state=0)
    with np.errstate(invalid="ignore"):  # A constant layer has no share of variance to explain.
        return np.stack([pca.fit_transform(layer) for layer in samples.x.swapaxes(0, 1)])


def _with_interval(
    name: str, value: Float[np.ndarray, " layer"], interval: Float[np.ndarray, "layer 2"]
) -> dict[str, np.ndarray]:
    return {name: value, f"{name}_low": interval[:, 0], f"{name}_high": interval[:, 1]}
