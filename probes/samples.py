"""Labelled activations with their folds, contexts and blocks, checked against leaks."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from probes import inputs

IGNORED = -1
"""In place of a class index, for a sample that no probe is fitted to or scored on."""


@dataclass(frozen=True)
class Samples:
    """`contexts` is None unless there are several. `prefix` names the arguments in errors."""

    x: Float[np.ndarray, "sample layer feature"]
    classes: tuple[inputs.Label, ...]
    y: Int[np.ndarray, " sample"]
    folds: Int[np.ndarray, " sample"]
    contexts: Shaped[np.ndarray, " sample"] | None
    blocks: Shaped[np.ndarray, " sample"] | None
    prefix: str

    @classmethod
    def checked(
        cls,
        x: ArrayLike,
        labels: ArrayLike,
        folds: ArrayLike,
        contexts: ArrayLike | None,
        blocks: ArrayLike | None = None,
        ignore: inputs.Label | None = None,
        prefix: str = "",
    ) -> "Samples":
        """From a user's arguments. Raises ValueError if they are malformed, or a context leaks."""
        x = inputs.features(x, "sample, layer, feature", f"{prefix}x")
        classes, y = _encode(labels, ignore, len(x), f"{prefix}labels")
        folds = inputs.keys(folds, f"{prefix}folds", len(x))
        if folds.dtype.kind != "i":
            raise ValueError(f"{prefix}folds must hold one int per sample.")
        if len(np.unique(folds)) < 2:
            raise ValueError(f"{prefix}folds must hold at least two folds.")
        contexts = several_contexts(contexts, len(x), f"{prefix}contexts")
        if blocks is not None:
            blocks = inputs.keys(blocks, f"{prefix}blocks", len(x))
        elif ignore is not None:
            raise ValueError(f"ignore needs {prefix}blocks: without them, leave the samples out.")
        samples = cls(x, classes, y, folds, contexts, blocks, prefix)
        for context, its_folds in samples.folds_by_context().items():
            if len(its_folds) > 1:
                raise ValueError(
                    f"Context {context!r} lies in several {prefix}folds, {sorted(its_folds)}: "
                    "keep each context in one fold, as grouped_folds does."
                )
        if blocks is not None:
            samples._check_blocks(blocks)
        return samples

    @property
    def counted(self) -> Bool[np.ndarray, " sample"]:
        return self.y != IGNORED

    @property
    def units(self) -> Shaped[np.ndarray, " sample"] | None:
        """Each sample's block or else its context. None if the samples are independent."""
        return self.contexts if self.blocks is None else self.blocks

    def rows_by_block(self) -> list[Int[np.ndarray, "context place"]]:
        """For each block, the samples of each of its contexts. Empty without blocks."""
        if self.blocks is None or self.contexts is None:
            return []
        return [
            np.stack([rows[within] for within in members(self.contexts[rows])])
            for rows in members(self.blocks)
        ]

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

    def _check_blocks(self, blocks: Shaped[np.ndarray, " sample"]) -> None:
        prefix = self.prefix
        if self.contexts is None:
            raise ValueError(f"{prefix}blocks needs several {prefix}contexts.")
        for rows in members(self.contexts):
            if len(np.unique(blocks[rows])) > 1:
                context = self.contexts[rows[0]].item()
                raise ValueError(f"Context {context!r} lies in several {prefix}blocks.")
        for rows in members(blocks):
            block = blocks[rows[0]].item()
            if len(np.unique(self.folds[rows])) > 1:
                raise ValueError(f"Block {block!r} lies in several {prefix}folds: give it one.")
            _, sizes = np.unique(self.contexts[rows], return_counts=True)
            if len(set(sizes)) > 1:
                raise ValueError(
                    f"The contexts of block {block!r} have {sizes.tolist()} samples: each needs "
                    "the same queries, in the same order."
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


def members(keys: Shaped[np.ndarray, " sample"]) -> list[Int[np.ndarray, " _"]]:
    """The samples of each key.

    By first appearance, so that two sets with one layout get the same shuffles whatever their
    contexts are called.
    """
    return [np.flatnonzero(keys == key) for key in dict.fromkeys(keys.tolist())]


def _encode(
    labels: ArrayLike, ignore: inputs.Label | None, length: int, name: str
) -> tuple[tuple[inputs.Label, ...], Int[np.ndarray, " sample"]]:
    if ignore is None:
        return inputs.encode_labels(labels, length, name)
    values = inputs.keys(labels, name, length)
    counted = np.array([value != ignore for value in values.tolist()])
    if counted.all():
        raise ValueError(f"ignore is {ignore!r}, but {name} has no such label.")
    y = np.full(length, IGNORED)
    classes, y[counted] = inputs.encode_labels(values[counted], counted.sum(), name)
    return classes, y


def several_contexts(
    contexts: ArrayLike | None, length: int, name: str = "contexts"
) -> Shaped[np.ndarray, " sample"] | None:
    """Each sample's context, or None unless there are two or more."""
    if contexts is None:
        return None
    names = inputs.keys(contexts, name, length)
    return names if len(np.unique(names)) > 1 else None
