"""Progress bars, for work that lasts and that someone is watching."""

import sys
from collections.abc import Iterable, Sized
from typing import Any
from weakref import WeakSet

from tqdm import tqdm

_bars: WeakSet[tqdm] = WeakSet()


def progress(
    items: Iterable[Any] | None = None, *, label: str, unit: str, total: int | None = None
) -> tqdm:
    """A bar on standard error. It appears after a second, in a terminal or a notebook only.

    Only the outermost bar of several steps shows: a notebook would print nested ones line by line.
    """
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    steps = len(items) if isinstance(items, Sized) else total
    hidden = not watched or steps == 1 or any(not bar.disable for bar in _bars)
    bar = tqdm(items, desc=label, unit=unit, total=steps, delay=1, leave=False, disable=hidden)
    if not hidden:
        _bars.add(bar)
    return bar


def announce(message: str) -> None:
    """A line on standard error, above any bar."""
    tqdm.write(message, file=sys.stderr)
