"""Finished cells on disk, one file each, named by everything that decides their result."""

import hashlib
import json
from pathlib import Path
from typing import Any

from interp.errors import InterpError
from interp.runs.atomic import replacing

Rows = list[dict[str, Any]]


def digest(value: Any, length: int = 16) -> str:
    """A name for any JSON value, in `length` hex digits.

    Work on users' disks is filed under these names, so changing one discards that work.
    """
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


class Store:
    """Rows by key, in a folder. Without a folder, it keeps nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        try:
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InterpError(f"Cannot keep cells in {folder}: {error.strerror}.") from error

    def get(self, key: str) -> Rows | None:
        """The cell's rows, or None if it is missing or damaged and so must be computed."""
        if self._folder is None:
            return None
        try:
            stored = json.loads((self._folder / f"{key}.json").read_bytes())
            return stored["rows"] if stored["key"] == key else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def put(self, key: str, rows: Rows) -> None:
        """Keep the cell's rows, whole or not at all."""
        if self._folder:
            with replacing(self._folder / f"{key}.json") as draft:
                draft.write_text(json.dumps({"key": key, "rows": rows}), "utf-8")
