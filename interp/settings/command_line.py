"""A run's recorded options as the command line that makes it again."""

import shlex
from collections.abc import Mapping
from typing import Any

from interp.settings.base import Settings

# With a user's prompts these have other defaults, so they are always written out.
_WITH_PROMPTS = ("queries", "query_kind", "target")


def command_line(name: str, settings: type[Settings], recorded: Mapping[str, Any]) -> str | None:
    """With the options that differ from their defaults. None if only Python can give one."""
    options = {key: value for key, value in recorded.items() if key in settings.model_fields}
    options.pop("preset", None)  # Every axis that it set is recorded.
    if options.get("source") and options.get("source") == options.get("prompts"):
        del options["prompts"]
    always = _WITH_PROMPTS if options.get("prompts") else ()
    words = ["interp-run", name]
    for key, value in options.items():
        default = settings.model_fields[key].default
        is_default = value == (list(default) if isinstance(default, tuple) else default)
        if value is None or (is_default and key not in always):
            continue
        if isinstance(value, dict):
            if list(value) != list(value.values()):
                return None
            value = list(value)
        words.append(_flag(key.replace("_", "-"), value))
    return shlex.join(words)


def _flag(name: str, value: Any) -> str:
    """With an equals sign, since a value may begin with a hyphen."""
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={','.join(map(str, value)) if isinstance(value, list) else value}"
