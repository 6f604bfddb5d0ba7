"""A fitted probe."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, Real, Shaped

from probes import inputs, storage

METHODS = ("logistic", "mean-difference")
_ARRAYS = ("mean", "scale", "weights", "bias")


@dataclass(frozen=True, eq=False, kw_only=True)
class Probe:
    """A linear classifier whose scores are `((x - mean) / scale) @ weights.T + bias`.

    `weights` has one row for two classes, pointing towards `classes[1]`, and else one per class.
    The arrays are read-only float64 copies of those given.
    """

    classes: tuple[inputs.Label, ...]
    method: str
    mean: Float[np.ndarray, " feature"] = field(repr=False)
    scale: Float[np.ndarray, " feature"] = field(repr=False)
    weights: Float[np.ndarray, "row feature"] = field(repr=False)
    bias: Float[np.ndarray, " row"] = field(repr=False)

    def __post_init__(self) -> None:
        inputs.choice(self.method, "method", METHODS)
        classes = tuple(inputs.keys(np.asarray(self.classes, dtype=object), "classes").tolist())
        if len(classes) < 2 or len(set(classes)) < len(classes):
            raise ValueError(f"A probe needs two or more distinct classes, not {classes}.")
        object.__setattr__(self, "classes", classes)
        rows, width = 1 if len(classes) == 2 else len(classes), np.size(self.mean)
        for name, shape in zip(_ARRAYS, [(width,), (width,), (rows, width), (rows,)], strict=True):
            array = inputs.read_only(getattr(self, name), np.float64)
            if array.shape != shape:
                raise ValueError(f"The probe's {name} has shape {array.shape}, not {shape}.")
            if not np.isfinite(array).all():
                raise ValueError(f"The probe's {name} holds NaN or infinite values.")
            object.__setattr__(self, name, array)
        if (self.scale <= 0).any():
            raise ValueError("The probe's scale must be positive.")

    def scores(self, x: Real[np.ndarray, "sample feature"]) -> Float[np.ndarray, "sample *classes"]:
        """One score per sample for two classes, positive for `classes[1]`; else one per class."""
        x = inputs.features(x, "sample, feature")
        if x.shape[1] != len(self.mean):
            raise ValueError(f"x has {x.shape[1]} features, but the probe has {len(self.mean)}.")
        scores = (x - self.mean) @ (self.weights / self.scale).T + self.bias
        return scores[:, 0] if len(self.classes) == 2 else scores

    def predict(self, x: Real[np.ndarray, "sample feature"]) -> Shaped[np.ndarray, " sample"]:
        """The label of each sample. A tie goes to the earlier class."""
        return np.array(self.classes)[decide(self.scores(x))]

    @property
    def direction(self) -> Float[np.ndarray, "*classes feature"]:
        """The unit vector in the space of raw activations along which a score rises fastest.

        It points towards `classes[1]` for two classes. For more there is one row per class.
        """
        raw = self.weights / self.scale
        norm = np.linalg.norm(raw, axis=1, keepdims=True)
        if not norm.all():
            raise ValueError("The probe has no direction: its weights for a class are all zero.")
        unit = raw / norm
        return inputs.read_only(unit[0] if len(self.classes) == 2 else unit)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, atomically."""
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        storage.write(Path(path), arrays, {"classes": self.classes, "method": self.method})

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Probe":
        """Read what `save` wrote. A damaged or newer file raises ValueError."""
        arrays, description = storage.read(Path(path))
        return cls(classes=tuple(description["classes"]), method=description["method"], **arrays)


def decide(scores: Float[np.ndarray, "sample *classes"]) -> Int[np.ndarray, " sample"]:
    """Turn a probe's scores into indices of its classes."""
    return (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
