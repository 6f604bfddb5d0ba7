"""The file format of a probe: one safetensors file, with a version and a checksum."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

FORMAT_VERSION = 1

Arrays = dict[str, Float[np.ndarray, "..."]]


def write(path: Path, arrays: Arrays, description: dict[str, Any]) -> None:
    """Replace `path` in one step, so that a crash never leaves half a file there."""
    text = json.dumps(description)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "probe": text,
        "sha256": _checksum(arrays, text),
    }
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(save(arrays, metadata))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the description that `write` was given."""
    damaged = f"{path} is damaged or is not a probe file"
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get("format_version", "")
            if version.isdecimal() and int(version) > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {version}, newer than the {FORMAT_VERSION} "
                    "that this library reads: upgrade it."
                )
            if version != str(FORMAT_VERSION) or "probe" not in metadata:
                raise ValueError(f"{damaged}: its metadata does not describe a probe.")
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, TypeError) as error:
        raise ValueError(f"{damaged}: {error}") from error
    # safetensors checks only its header: a changed weight would load without a word.
    if metadata.get("sha256") != _checksum(arrays, metadata["probe"]):
        raise ValueError(f"{damaged}: its checksum does not match.")
    return arrays, json.loads(metadata["probe"])


def _checksum(arrays: Arrays, text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
