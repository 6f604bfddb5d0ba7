"""Each experiment's options."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from interp.errors import InterpError
from interp.settings.base import Settings
from interp.settings.layers import layer_text
from interp.settings.model import SITES, EngineSettings, ModelChoice, Position, Site
from interp.settings.output import OutputSettings
from interp.settings.prompts import AnyTask, PromptSettings
from interp.settings.sites import site_layers


class ReadSettings(Settings):
    """Where in the model to look."""

    layers: Annotated[str, BeforeValidator(layer_text)] = Field(
        "all", description="all, a list (15,17,19), a range (10-20) or -1. Counted from 0."
    )
    site: Site = Field("attn_out", description=f"What to read: {SITES}")
    position: Position = Field(
        "last", description="The last prompt token, or the mean over the query's tokens."
    )


class ScoreChoice(Settings):
    score: bool = Field(True, description="Also measure the model's accuracy on the queries.")


class InsideSettings(
    OutputSettings, EngineSettings, ScoreChoice, ReadSettings, PromptSettings, ModelChoice
):
    """What every look inside a model takes. Pydantic lists the last base's fields first."""

    def pick(self, n_layers: int) -> list[int]:
        return site_layers([self.site], self.layers, n_layers)


class LayerSimSettings(InsideSettings):
    queries: int = PromptSettings.like("queries", 100, ge=4)


class AttentionSettings(InsideSettings):
    queries: int = PromptSettings.like("queries", 20, ge=2)
    contexts: int = PromptSettings.like("contexts", 10)
    site: Literal["attn_out", "z"] = Field(
        "attn_out", description="With norm_weighted: take the norm after W_O, or before it."
    )
    norm_weighted: bool = Field(
        False, description="Weight attention by the norm of what each token contributes."
    )

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        if self.site != "attn_out" and not self.norm_weighted:
            raise InterpError("The site changes attention only together with norm_weighted.")
        return self


class ProbeSettings(InsideSettings):
    queries: int = PromptSettings.like("queries", 8, ge=2)
    contexts: int = PromptSettings.like("contexts", 40)
    site: Site = Field("resid_post", description=f"What to read: {SITES}")
    design: Literal["both", "plain", "matched"] = Field(
        "both",
        description="plain is the paper's prompts; in matched, only the context tells the kind.",
    )
    target: Literal["composite", "kind"] = Field(
        "composite", description="Composite against simple, or all the kinds. With prompts: kind."
    )
    method: Literal["logistic", "mean-difference"] = Field("logistic", description="The probe.")
    baseline: Literal["none", "random-weights"] = Field(
        "none", description="random-weights adds an untrained copy of the model."
    )
    per_head: bool = Field(False, description="Also probe each head's z alone.")
    transfer_task: AnyTask | None = Field(None, description="Also test the probes on this task.")
    transfer_operators: str | None = Field(
        None, description="Also test the probes with these operator symbols."
    )
    permutations: int = Field(999, ge=99, description="Shuffles of the labels for the p-values.")

    for_tasks: ClassVar[tuple[str, ...]] = (
        *InsideSettings.for_tasks,
        *("design", "transfer_task", "transfer_operators"),
    )
    uses_seed: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _own_kinds(cls, options: dict[str, Any]) -> dict[str, Any]:
        return options if options.get("prompts") is None else {"target": "kind"} | options
