"""An option that takes one value or a list, as each axis of a grid does."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    is_several = isinstance(value, Iterable) and not isinstance(value, Mapping)
    values = list(value) if is_several else [value]
    return [str(item) if isinstance(item, Path) else item for item in values]


T = TypeVar("T")
Axis = Annotated[
    tuple[T, ...],
    Field(min_length=1),
    BeforeValidator(_as_list),
    AfterValidator(lambda values: tuple(dict.fromkeys(values))),
]
