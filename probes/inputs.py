"""Check users' arrays, and turn labels and keys into integer codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

Label = str | int | bool


def features(x: ArrayLike, axes: str, name: str = "x") -> Float[np.ndarray, "sample *rest"]:
    """Return `x` as a finite float32 or float64 array with the named axes."""
    array = np.asarray(_from_torch(x))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}.")
    if array.ndim != len(axes.split(",")) or array.size == 0:
        raise ValueError(f"{name} must be a non-empty [{axes}] array, not of shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinite values.")
    narrow = array.dtype in (np.float16, np.float32)
    return array.astype(np.float32 if narrow else np.float64, copy=False)


def _from_torch(x: Any) -> ArrayLike:
    """NumPy cannot take a tensor that has a gradient, is in bfloat16 or is on a GPU."""
    if not hasattr(x, "detach"):
        return x
    tensor = x.detach().cpu()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.float() if is_narrow else tensor


def keys(values: ArrayLike, name: str, length: int | None = None) -> Shaped[np.ndarray, " n"]:
    """Return a flat array of one type: str, int or bool."""
    # Going through objects stops NumPy from turning [1, "a", nan] into strings.
    objects = np.asarray(values, dtype=object)
    if objects.ndim != 1:
        raise ValueError(f"{name} must be a flat sequence, not of shape {objects.shape}.")
    if length is not None and len(objects) != length:
        raise ValueError(f"{name} has {len(objects)} values for {length} samples.")
    dtype_kinds = {np.dtype(value_type).kind for value_type in set(map(type, objects))}
    if all(isinstance(value, str) for value in objects):
        return np.array([str(value) for value in objects], dtype=str)
    if dtype_kinds == {"b"}:
        return np.array(objects.tolist(), dtype=bool)
    if dtype_kinds <= {"i", "u"}:
        return np.array(objects.tolist(), dtype=np.int64)
    raise ValueError(f"{name} must be all str, all int or all bool, with no NaN or None.")


def codes(values: ArrayLike, name: str, length: int) -> Int[np.ndarray, " sample"]:
    """Number the distinct values from 0, in sorted order."""
    return np.unique(keys(values, name, length), return_inverse=True)[1]


def encode_labels(
    labels: ArrayLike, length: int, name: str = "labels"
) -> tuple[tuple[Label, ...], Int[np.ndarray, " sample"]]:
    """Return the sorted classes, and each sample's index into them."""
    classes, y = np.unique(keys(labels, name, length), return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"{name} must hold at least two classes, not only {classes.tolist()}.")
    return tuple(classes.tolist()), y


def choice(value: str, name: str, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise ValueError(f"Unknown {name} {value!r}: choose {' or '.join(map(repr, allowed))}.")


def whole_number(value: object, name: str, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def read_only(values: ArrayLike, dtype: type | None = None) -> Shaped[np.ndarray, "..."]:
    """Return a copy that cannot be written to."""
    array: np.ndarray = np.array(values, dtype=dtype, order="C")
    array.setflags(write=False)
    return array
