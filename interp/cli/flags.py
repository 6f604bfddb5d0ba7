"""Command-line flags from the fields of a settings class, so that each is declared once."""

import warnings
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from interp.settings.base import Settings


def flags(settings: type[Settings]) -> list[click.Parameter]:
    return [
        click.Option(
            [_spelling(name.replace("_", "-"), field.default)],
            default=None,
            help=f"{field.description}{_default(field.default)}",
            **_kind(field.annotation),
        )
        for name, field in settings.model_fields.items()
    ]


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The flags that were typed. The settings supply the defaults, or a preset or a file does."""
    return {name: value for name, value in options.items() if value is not None}


def _default(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return ""
    return f"  [default: {','.join(map(str, value)) if isinstance(value, tuple) else value}]"


def _spelling(name: str, default: Any) -> str:
    return f"--{name}/--no-{name}" if default is True else f"--{name}"


def _kind(annotation: Any) -> dict[str, Any]:
    if annotation is bool:
        return {"is_flag": True}
    return {"multiple": True, "callback": _last, **_value(annotation)}


def _last(_context: click.Context, flag: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Click would drop the earlier values without a word."""
    if len(set(values)) > 1:
        message = f"{flag.opts[0]} is given {len(values)} times: only {values[-1]} counts."
        warnings.warn(message, stacklevel=2)
    return values[-1] if values else None


def _value(annotation: Any) -> dict[str, Any]:
    if get_origin(annotation) is Literal:
        return {"type": click.Choice(get_args(annotation))}
    if annotation in (int, int | None):
        return {"type": int}
    return {"type": str, "metavar": "PATH" if Path.__name__ in str(annotation) else "TEXT"}
