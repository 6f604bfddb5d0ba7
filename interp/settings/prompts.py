"""The options that decide what the prompts say."""

from typing import Literal, Self

from pydantic import Field, model_validator

from interp.errors import InterpError
from interp.settings.base import Settings

Style = Literal["vanilla", "cot", "expcot", "tags"]
ExampleOrder = Literal["shuffled", "composite-first", "composite-middle", "composite-last"]
Ablation = Literal["none", "content", "operator"]


class EpisodeSettings(Settings):
    """How to sample one episode of a task."""

    k: int = Field(10, ge=0, description="Examples of each simple task in the context.")
    k1: int | None = Field(None, ge=0, description="Examples of skill 1, in place of k.")
    k2: int | None = Field(None, ge=0, description="Examples of skill 2, in place of k.")
    kc: int = Field(5, ge=0, description="Composite examples in the context.")
    queries: int = Field(
        100, ge=1, description="Composite queries per context. As many simple ones are added."
    )
    seed: int = Field(0, ge=0, description="Decides the words, the examples and their order.")
    operators: str | None = Field(
        None, description="Other operator symbols, one per skill, such as '+,[ ]'."
    )
    style: Style = Field(
        "vanilla",
        description="cot writes composite answers as chains; expcot aligns simple examples with "
        "the chain's steps too; tags names each example's kind.",
    )
    example_order: ExampleOrder = Field("shuffled", description="The order of the examples.")
    ablate: Ablation = Field(
        "none",
        description="Give composite examples and queries an irrelevant task's answers (content) "
        "or its operator.",
    )

    @model_validator(mode="after")
    def _has_steps(self) -> Self:
        if self.ablate != "none" and self.style in ("cot", "expcot"):
            raise InterpError(f"An ablated composite has no steps for the style {self.style}.")
        return self


class TaskChoice(Settings):
    task: str = Field("opposition+swap", description="A name that `interp-run tasks` lists.")


class PromptSettings(EpisodeSettings, TaskChoice):
    """How to sample one or more episodes of a named task."""

    contexts: int = Field(1, ge=1, description="Contexts to draw, each with its own queries.")
