"""The options of `lens`."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from interp.errors import InterpError
from interp.settings.command import PROMPT_OPTIONS, Command, Need, StudyPart
from interp.settings.experiments import CausalSettings
from interp.settings.positions import in_query_text
from interp.settings.prompts import CHAIN_STYLES


def _by_name(given: Any) -> Any:
    """Strings without names are named by themselves."""
    if isinstance(given, str):
        given = [text.strip() for text in given.split(",")]
    if isinstance(given, Iterable) and not isinstance(given, Mapping):
        return {str(text): text for text in given}
    return given


Tracked = Annotated[dict[str, str | list[str]], BeforeValidator(_by_name)]


class LensSettings(CausalSettings):
    k: int = CausalSettings.like("k", 10)
    query_kind: str | None = Field(
        None, description="The kind of query to ask. Default: composite, or all of your own."
    )
    positions: Annotated[str, BeforeValidator(in_query_text)] | None = Field(
        None,
        description="Where to look, such as last,-2,operand. Each is read at its last token. "
        "Default: every labelled part of the query, and the last token.",
    )
    track: Tracked | None = Field(
        None,
        description="More strings to follow, between commas. In Python, also a dict from a name "
        "to a list with a string for each query.",
    )
    top: int = Field(5, ge=1, le=100, description="How many of the likeliest tokens to keep.")

    uses_seed: ClassVar[bool] = False
    takes_one_skill: ClassVar[bool] = True

    @property
    def needs_attention(self) -> bool:
        return False

    @model_validator(mode="after")
    def _answer_comes_next(self) -> Self:
        if self.style in CHAIN_STYLES:
            raise InterpError(
                f"With the style {self.style}, a prompt is followed by a chain and not by its "
                "answer, so the lens would not show the answer."
            )
        return self


COMMAND = Command(
    LensSettings,
    "Follow the answer and its steps through the layers.",
    defines_measure=("query_kind",),
    in_study=StudyPart(
        "Where does the information flow?",
        options=(*PROMPT_OPTIONS, "layers"),
        figures=("ranks",),
        needs=(Need.ANSWERS,),
    ),
)
