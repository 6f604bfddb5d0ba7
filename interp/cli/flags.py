"""Command-line flags from the fields of a settings class, so that each is declared once."""

from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from interp.settings.base import Settings


def flags(settings: type[Settings]) -> list[click.Parameter]:
    return [
        click.Option(
            [f"--{name.replace('_', '-')}"],
            default=field.default,
            help=field.description,
            show_default=True,
            **_kind(field.annotation),
        )
        for name, field in settings.model_fields.items()
    ]


def _kind(annotation: Any) -> dict[str, Any]:
    if annotation is bool:
        return {"is_flag": True}
    if get_origin(annotation) is Literal:
        return {"type": click.Choice(get_args(annotation))}
    if annotation is int:
        return {"type": int}
    return {"type": str, "metavar": "FOLDER" if Path.__name__ in str(annotation) else "TEXT"}
