"""Writing so that the result is whole or absent."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from interp.errors import InterpError


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to make a file or a folder at. On success, it takes the place of `target`."""
    target = target.resolve()
    draft = draft_of(target)
    old = draft.with_suffix(".old")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if target.is_dir() and draft.is_dir():
            target.rename(old)
        draft.replace(target)
    except OSError as error:
        raise InterpError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        _tidy(target, [draft, old])


def draft_of(target: Path) -> Path:
    """A new hidden name beside it."""
    return target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")


def clear_leftovers(target: Path) -> None:
    """Of a save that was killed. Only for one who holds the target's lock."""
    pattern = re.compile(rf"\.{re.escape(target.name)}\.[0-9a-f]{{8}}\.(partial|old)")
    _tidy(target, [path for path in target.parent.iterdir() if pattern.fullmatch(path.name)])


def _tidy(target: Path, leftovers: list[Path]) -> None:
    """An old result that was moved aside goes back, if nothing has taken its place."""
    for leftover in filter(os.path.lexists, leftovers):
        if leftover.suffix == ".old" and not target.exists():
            leftover.rename(target)
        elif leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink()
