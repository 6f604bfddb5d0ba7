"""Whether a folder may be saved over. Only a result of ours is ever replaced."""

from collections.abc import Callable
from pathlib import Path

from interp.errors import InterpError

_LEFT_BY_FILE_BROWSERS = {".DS_Store", "Thumbs.db"}


def contents(folder: Path) -> list[Path]:
    """What the folder holds that anyone would miss, in order of name."""
    return sorted(path for path in folder.iterdir() if path.name not in _LEFT_BY_FILE_BROWSERS)


def check_replaceable(
    folder: Path, overwrite: bool, *, is_ours: Callable[[Path], bool], not_ours: str, taken: str
) -> bool:
    """Refuse the current folder, a user's files, and without `overwrite` an earlier result.

    Args:
        folder: Where the result is to go. It need not exist.
        overwrite: Whether an earlier result may be replaced.
        is_ours: Whether a folder that is not empty holds an earlier result.
        not_ours: The message if it holds something else.
        taken: The message if it holds an earlier result that may not be replaced.

    Returns:
        Whether saving will replace an earlier result.
    """
    resolved = folder.resolve()
    if resolved == Path.cwd():
        raise InterpError("Cannot save over the current folder. Name a folder inside it.")
    if not resolved.exists() or not contents(resolved):
        return False
    if not is_ours(folder):
        raise InterpError(not_ours)
    if not overwrite:
        raise InterpError(taken)
    return True
