"""The finished pieces of a run that is under way, so that the same command can resume it."""

import hashlib
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError

from interp.errors import InterpError
from interp.progress import announce
from interp.runs.atomic import replacing
from interp.runs.destination import remove_if_empty

T = TypeVar("T")
_JSON, _ARRAY, _FRAME = "json", "__array__", "__frame__"


class Pieces:
    """Each piece is named by the run's key and by all the pieces before it.

    So none is ever used after an earlier one came out otherwise.

    Args:
        folder: The store. Without one, nothing is kept.
        key: Names everything that decides the run's results. It is called when first needed.
    """

    def __init__(self, folder: Path | None = None, key: Callable[[], str] = str) -> None:
        self._folder, self._first_key, self._key = folder, key, ""
        self._paths: list[Path] = []
        self._has_resumed = False

    def keep(self, compute: Callable[[], T]) -> T:
        """The next piece: as it was kept, or else computed now.

        It may hold JSON's values, arrays, and tables without an index. A tuple comes back a list.
        """
        if self._folder is None:
            return compute()
        name = self._key or self._first_key()
        path = self._folder / f"{name}.piece"
        try:
            content = path.read_bytes()
            value = _decoded(content)
            self._say_resumed(path)
        except (OSError, ValueError, KeyError, SafetensorError):
            content = _encoded(compute())
            value = _decoded(content)
            self._write(content, path)
        self._paths.append(path)
        self._key = hashlib.sha256(name.encode() + content).hexdigest()[:32]
        return value

    def clear(self) -> None:
        """Once the run is whole."""
        for path in self._paths:
            path.unlink(missing_ok=True)
        if self._paths:
            remove_if_empty(self._paths[0].parent)

    def _say_resumed(self, path: Path) -> None:
        if not self._has_resumed:
            announce(f"Resuming from the finished work in {path.parent}.")
        self._has_resumed = True

    def _write(self, content: bytes, path: Path) -> None:
        try:
            with replacing(path) as draft:
                draft.write_bytes(content)
        except InterpError as error:  # A full disk need not end the run.
            warnings.warn(f"{error} From here on, this run cannot resume.", stacklevel=2)
            self._folder = None


def _encoded(value: Any) -> bytes:
    """As safetensors, which hold no code. One of them is the JSON of all that is not an array."""
    arrays: dict[str, np.ndarray] = {}

    def plain(item: Any) -> Any:
        if isinstance(item, pd.DataFrame):
            return {_FRAME: {name: column.to_numpy() for name, column in item.items()}}
        if isinstance(item, np.generic) or item.dtype == object:
            return item.tolist()
        arrays[str(len(arrays))] = np.ascontiguousarray(item)
        return {_ARRAY: str(len(arrays) - 1)}

    text = json.dumps(value, default=plain).encode()
    return safetensors.numpy.save(arrays | {_JSON: np.frombuffer(text, dtype=np.uint8)})


def _decoded(content: bytes) -> Any:
    arrays = safetensors.numpy.load(content)

    def whole(item: dict[str, Any]) -> Any:
        if _FRAME in item:
            return pd.DataFrame(item[_FRAME])
        return arrays[item[_ARRAY]] if _ARRAY in item else item

    return json.loads(arrays[_JSON].tobytes(), object_hook=whole)
