"""The options that decide what the prompts say."""

from pydantic import Field

from interp.settings.base import Settings


class EpisodeSettings(Settings):
    """How to sample one episode of a task."""

    k: int = Field(10, ge=0, description="Examples of each simple task in the context.")
    kc: int = Field(5, ge=0, description="Composite examples in the context.")
    queries: int = Field(
        100, ge=1, description="Composite queries per context. As many simple ones are added."
    )
    seed: int = Field(0, ge=0, description="Decides the words, the examples and their order.")
    operators: str | None = Field(
        None, description="Other operator symbols, one per skill, such as '+,[ ]'."
    )


class TaskChoice(Settings):
    task: str = Field("opposition+swap", description="A name that `interp-run tasks` lists.")


class PromptSettings(EpisodeSettings, TaskChoice):
    """How to sample one or more episodes of a named task."""

    contexts: int = Field(1, ge=1, description="Contexts to draw, each with its own queries.")
