"""The options of `attention`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from interp.errors import InterpError
from interp.settings.command import PROMPT_OPTIONS, Command, Need, StudyPart
from interp.settings.experiments import InsideSettings, last_or_mean
from interp.settings.model import LastOrMean
from interp.settings.prompts import PromptSettings


class AttentionSettings(InsideSettings):
    queries: int = PromptSettings.like("queries", 20, ge=2)
    contexts: int = PromptSettings.like("contexts", 10)
    site: Literal["attn_out", "z"] = Field(
        "attn_out", description="With norm_weighted: take the norm after W_O, or before it."
    )
    position: LastOrMean = last_or_mean()
    norm_weighted: bool = Field(
        False, description="Weight attention by the norm of what each token contributes."
    )

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        if self.site != "attn_out" and not self.norm_weighted:
            raise InterpError("The site changes attention only together with norm_weighted.")
        return self


COMMAND = Command(
    AttentionSettings,
    "Measure which examples the queries attend to.",
    defines_measure=("site", "position", "norm_weighted"),
    in_study=StudyPart(
        "Where does it look?",
        options=(*PROMPT_OPTIONS, "layers", "position"),
        figures=("enrichment", "preference"),
        needs=(Need.CONTEXT,),
    ),
)
