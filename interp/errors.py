"""The one exception that users' mistakes raise."""

import difflib
from collections.abc import Iterable

_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "alloc_failed")


class InterpError(ValueError):
    """Bad input, or a run that cannot give a right answer. The message is one line."""


def unknown(what: str, name: str, known: Iterable[str]) -> InterpError:
    """The error for a name that does not exist, with its near matches or else every choice."""
    choices = list(known)
    near = difflib.get_close_matches(name.lower(), choices, n=3)
    hint = f"Did you mean {' or '.join(near)}?" if near else f"Choose from {', '.join(choices)}."
    return InterpError(f"Unknown {what} {name!r}. {hint}")


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    message = str(error).strip().partition("\n")[0]
    return message if isinstance(error, InterpError) else f"{type(error).__name__}: {message}"


def out_of_memory(error: BaseException) -> bool:
    """Whether this is Python's error for it, or one of PyTorch's."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(
        sign in str(error).lower() for sign in _NO_MEMORY
    )
