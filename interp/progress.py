"""Progress bars, for work that lasts and that someone is watching."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    items: Iterable[Any] | None = None, *, label: str, unit: str, total: int | None = None
) -> tqdm:
    """A bar on standard error. It appears after a second, in a terminal or a notebook only."""
    return tqdm(
        items, desc=label, unit=unit, total=total, delay=1, leave=False, disable=not _watched()
    )


def announce(message: str) -> None:
    """A line on standard error, above any bar."""
    tqdm.write(message, file=sys.stderr)


def _watched() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules
