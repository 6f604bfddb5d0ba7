"""Labelled activations with their folds and contexts, checked against leaks."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

from probes import inputs


@dataclass(frozen=True)
class Samples:
    """`contexts` is None unless there are several. `prefix` names the arguments in errors."""

    x: Float[np.ndarray, "sample layer feature"]
    classes: tuple[inputs.Label, ...]
    y: Int[np.ndarray, " sample"]
    folds: Int[np.ndarray, " sample"]
    contexts: Shaped[np.ndarray, " sample"] | None
    prefix: str

    @classmethod
    def checked(
        cls,
        x: ArrayLike,
        labels: ArrayLike,
        folds: ArrayLike,
        contexts: ArrayLike | None,
        prefix: str = "",
    ) -> "Samples":
        """From a user's arguments. Raises ValueError if they are malformed, or a context leaks."""
        x = inputs.features(x, "sample, layer, feature", f"{prefix}x")
        classes, y = inputs.encode_labels(labels, len(x), f"{prefix}labels")
        folds = inputs.keys(folds, f"{prefix}folds", len(x))
        if folds.dtype.kind != "i":
            raise ValueError(f"{prefix}folds must hold one int per sample.")
        if len(np.unique(folds)) < 2:
            raise ValueError(f"{prefix}folds must hold at least two folds.")
        contexts = several_contexts(contexts, len(x), f"{prefix}contexts")
        samples = cls(x, classes, y, folds, contexts, prefix)
        for context, its_folds in samples.folds_by_context().items():
            if len(its_folds) > 1:
                raise ValueError(
                    f"Context {context!r} lies in several {prefix}folds, {sorted(its_folds)}: "
                    "keep each context in one fold, as grouped_folds does."
                )
        return samples

    def folds_by_context(self) -> dict[inputs.Label, set[int]]:
        folds: dict[inputs.Label, set[int]] = {}
        if self.contexts is not None:
            for context, fold in zip(self.contexts.tolist(), self.folds.tolist(), strict=True):
                folds.setdefault(context, set()).add(fold)
        return folds

    def check_trainable(self) -> None:
        for index, label in enumerate(self.classes):
            folds = np.unique(self.folds[self.y == index])
            if len(folds) == 1:
                raise ValueError(
                    f"Class {label!r} is missing from training when fold {folds[0]} is held out: "
                    "every class must lie in at least two folds."
                )

    def check_transfers_to(self, test: "Samples") -> None:
        if test.x.shape[1:] != self.x.shape[1:]:
            raise ValueError(
                f"test_x has {test.x.shape[1:]} layers and features, but x has {self.x.shape[1:]}."
            )
        if test.classes != self.classes:
            raise ValueError(f"test_labels has classes {test.classes}, but labels {self.classes}.")
        unknown = np.setdiff1d(test.folds, self.folds).tolist()
        if unknown:
            raise ValueError(f"test_folds has folds that folds lacks: {unknown}.")
        train_folds = self.folds_by_context()
        for context, folds in test.folds_by_context().items():
            if context in train_folds and train_folds[context] != folds:
                raise ValueError(
                    f"Context {context!r} has different folds in folds and test_folds: give it "
                    "one fold, or two names if these are different contexts."
                )


def several_contexts(
    contexts: ArrayLike | None, length: int, name: str = "contexts"
) -> Shaped[np.ndarray, " sample"] | None:
    """Each sample's context, or None unless there are two or more."""
    if contexts is None:
        return None
    names = inputs.keys(contexts, name, length)
    return names if len(np.unique(names)) > 1 else None
