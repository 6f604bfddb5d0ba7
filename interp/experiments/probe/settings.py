"""The options of `probe`."""

from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from interp.settings.command import PROMPT_OPTIONS, Command, Need, StudyPart
from interp.settings.experiments import InsideSettings
from interp.settings.model import SITES, Site
from interp.settings.prompts import AnyTask, PromptSettings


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
    permutations: int = Field(
        999, ge=99, le=100_000, description="Shuffles of the labels for the p-values."
    )

    for_tasks: ClassVar[tuple[str, ...]] = (
        *InsideSettings.for_tasks,
        *("design", "transfer_task", "transfer_operators"),
    )
    uses_seed: ClassVar[bool] = True

    @property
    def needs_attention(self) -> bool:
        return self.per_head or super().needs_attention

    @model_validator(mode="before")
    @classmethod
    def _own_kinds(cls, options: dict[str, Any]) -> dict[str, Any]:
        return options if options.get("prompts") is None else {"target": "kind"} | options


COMMAND = Command(
    ProbeSettings,
    "Train linear probes for the query's kind, with controls.",
    defines_measure=("site", "position", "target", "method"),
    in_study=StudyPart(
        "Does it tell the kinds apart?",
        options=(*PROMPT_OPTIONS, "layers", "site", "position"),
        figures=("accuracy", "skills"),
        needs=(Need.KINDS,),
    ),
)
