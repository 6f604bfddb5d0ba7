"""The libraries of the `tune` extra, which are imported only where they are used."""

from importlib.metadata import version
from importlib.util import find_spec

from interp.errors import InterpError


def require(*modules: str) -> dict[str, str]:
    """Their versions, or the error that says what to install."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InterpError(
            f"This needs {', '.join(missing)}. Install with: pip install 'interp-compose[tune]'"
        )
    return {name: version(name) for name in modules}
