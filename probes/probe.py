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

    The arrays are read-only float64 copies of those given.

    Attributes:
        classes: The labels that it tells apart.
        method: How it was fitted: "logistic" or "mean-difference".
        mean: What is taken from each feature, `[feature]`.
        scale: What each feature is then divided by, `[feature]`.
        weights: `[row, feature]`. Two classes have one row, pointing towards `classes[1]`. More
            have one row each.
        bias: `[row]`.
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
        rows, width = n_scores(len(classes)), np.size(self.mean)
        shapes = {"mean": (width,), "scale": (width,), "weights": (rows, width), "bias": (rows,)}
        for name, shape in shapes.items():
            array = inputs.read_only(getattr(self, name), np.float64)
            if array.shape != shape:
                raise ValueError(f"The probe's {name} has shape {array.shape}, not {shape}.")
            if not np.isfinite(array).all():
                raise ValueError(f"The probe's {name} holds NaN or infinite values.")
            object.__setattr__(self, name, array)
        if (self.scale <= 0).any():
            raise ValueError("The probe's scale must be positive.")

    def scores(self, x: Real[np.ndarray, "sample feature"]) -> Float[np.ndarray, "sample *classes"]:
        """Score samples.

        Args:
            x: Raw activations, `[sample, feature]`.

        Returns:
            For two classes `[sample]`, positive for `classes[1]`. For more, `[sample, class]`.
        """
        x = inputs.features(x, "sample, feature")
        if x.shape[1] != len(self.mean):
            raise ValueError(f"x has {x.shape[1]} features, but the probe has {len(self.mean)}.")
        scores = (x - self.mean) @ (self.weights / self.scale).T + self.bias
        return scores[:, 0] if len(self.classes) == 2 else scores

    def predict(self, x: Real[np.ndarray, "sample feature"]) -> Shaped[np.ndarray, " sample"]:
        """Classify samples.

        Args:
            x: Raw activations, `[sample, feature]`.

        Returns:
            Each sample's label, `[sample]`. A tie goes to the earlier class.
        """
        return np.array(self.classes)[decide(self.scores(x))]

    @property
    def direction(self) -> Float[np.ndarray, "*classes feature"]:
        """The unit vector in the space of raw activations along which a score rises fastest.

        Returns:
            For two classes `[feature]`, pointing towards `classes[1]`. For more,
            `[class, feature]`.

        Raises:
            ValueError: If a class's weights are all zero.
        """
        raw = self.weights / self.scale
        norm = np.linalg.norm(raw, axis=1, keepdims=True)
        if not norm.all():
            raise ValueError("The probe has no direction: its weights for a class are all zero.")
        unit = raw / norm
        return inputs.read_only(unit[0] if len(self.classes) == 2 else unit)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the probe as one safetensors file, atomically.

        Args:
            path: The file, which is replaced if it exists. Its folder must exist.
        """
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        storage.write(Path(path), arrays, {"classes": self.classes, "method": self.method})

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Probe":
        """Read a probe.

        Args:
            path: A file that `save` wrote.

        Returns:
            The probe, exactly as it was saved.

        Raises:
            ValueError: If the file is damaged, or in a newer format.
        """
        arrays, description = storage.read(Path(path))
        return cls(classes=tuple(description["classes"]), method=description["method"], **arrays)


def n_scores(n_classes: int) -> int:
    """How many scores a probe gives a sample. Two classes need only one, whose sign decides."""
    return 1 if n_classes == 2 else n_classes


def decide(scores: Float[np.ndarray, "sample *classes"]) -> Int[np.ndarray, " sample"]:
    """Turn a probe's scores into indices of its classes."""
    return (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
