"""What each probe is asked, what it is given, and its results as rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from sklearn.decomposition import PCA

import probes
from interp.dataset.episode import Episode
from interp.dataset.tasks.definition import COMPOSITE
from interp.model.text.tokens import Tokens
from probes.metrics import balanced_accuracy

# Each question's label for a kind of query.
QUESTIONS: dict[str, Callable[[str], Any]] = {
    "composite": lambda kind: kind == COMPOSITE,
    "kind": lambda kind: kind,
    "skill1": lambda kind: kind in (COMPOSITE, "simple1"),
    "skill2": lambda kind: kind in (COMPOSITE, "simple2"),
    "xor": lambda kind: kind in ("simple1", "simple2"),
}
_MOST_TOKENS, _MOST_REPEATS, _MOST_LENGTHS = 1000, 4, 64


@dataclass(frozen=True)
class Samples:
    """Every query of a design, with its features."""

    x: Float[np.ndarray, "query layer feature"]
    kinds: Shaped[np.ndarray, " query"]
    folds: Int[np.ndarray, " query"]
    """-1 for a query that no probe uses."""
    contexts: Int[np.ndarray, " query"]

    @classmethod
    def of(cls, episodes: Sequence[Episode], x: Float[np.ndarray, "_ _ _"]) -> "Samples":
        rows = [
            (query.kind, -1 if query.fold is None else query.fold, context)
            for context, episode in enumerate(episodes)
            for query in episode.queries
        ]
        return cls(x, *map(np.array, zip(*rows, strict=True)))

    def centred(self) -> "Samples":
        """Less each context's mean, which uses no label. Contexts differ more than kinds do."""
        x = np.empty_like(self.x)
        for context in np.unique(self.contexts):
            rows = self.contexts == context
            x[rows] = self.x[rows] - self.x[rows].mean(axis=0, dtype=np.float64)
        return replace(self, x=x)

    def asked(self, question: str, matched: bool) -> dict[str, np.ndarray]:
        """The queries that a question is about, as the arguments of `probes.evaluate`."""
        rows = self.folds >= 0
        if matched and question in ("composite", "kind"):
            rows &= self.kinds != "neither"
        return {
            "x": self.x[rows],
            "labels": np.array([QUESTIONS[question](kind) for kind in self.kinds[rows]]),
            "folds": self.folds[rows],
            "contexts": self.contexts[rows],
        }


def token_counts(episodes: Sequence[Episode], tokens: Sequence[Tokens], own: bool) -> Samples:
    """Each query's length, and how often it holds each token that occurs in every fold.

    Other tokens belong to words that no probe meets on both sides of a split: they could only add
    noise, and so make this baseline look weaker than it is. Words do cross the folds of a user's
    `own` prompts, so there two folds are enough. And there each count is given as steps (once or
    more, twice or more, ...), since a kind can be a middling count: one "then" in an instruction.
    """
    queries = [ids for each in tokens for ids in each.suffixes]
    by_fold: dict[int | None, set[int]] = {}
    for query, ids in zip((q for each in episodes for q in each.queries), queries, strict=True):
        by_fold.setdefault(query.fold, set()).update(ids.tolist())
    by_fold.pop(None, None)
    folds = Counter(token for seen in by_fold.values() for token in seen)
    frequent = Counter(np.concatenate(queries).tolist()).most_common()
    shared = [token for token, _ in frequent if folds[token] >= (2 if own else len(by_fold))]
    common = np.array(sorted(shared[:_MOST_TOKENS] if own else shared))
    counts = np.array([(ids[:, None] == common).sum(axis=0) for ids in queries])
    if own:
        counts = np.hstack([counts > repeats for repeats in range(_MOST_REPEATS)])
        counts = counts[:, counts.any(axis=0)]
    x = np.column_stack([list(map(len, queries)), counts]).astype(np.float32)
    return Samples.of(episodes, x[:, None])


def lengths(episodes: Sequence[Episode], tokens: Sequence[Tokens]) -> Samples:
    """Whether each query is over each of many lengths, so that a linear probe can use any range."""
    sizes = np.array([size for each in tokens for size in each.query_lengths])
    steps = np.unique(sizes)
    if len(steps) > _MOST_LENGTHS:
        steps = np.unique(np.quantile(sizes, np.linspace(0, 1, _MOST_LENGTHS), method="lower"))
    return Samples.of(episodes, (sizes[:, None, None] > steps).astype(np.float32))


def scores(found: probes.Evaluation) -> pd.DataFrame:
    """A row per layer."""
    return pd.DataFrame(
        {
            **_with_interval("accuracy", found.accuracy, found.accuracy_interval),
            **_with_interval("auc", found.auc, found.auc_interval),
            "selectivity": found.selectivity,
            "ridge_accuracy": found.ridge_accuracy,
            "p_value": found.p_value,
            "chance": found.chance,
        }
    )


def both_skills(
    samples: Samples, first: probes.Evaluation, second: probes.Evaluation, seed: int
) -> pd.DataFrame:
    """Composite against simple, answered by the AND of the two skills' held-out predictions."""
    asked = samples.asked("composite", matched=True)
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
