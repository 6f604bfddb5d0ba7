"""Each experiment's options."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from interp.settings.base import Settings
from interp.settings.layers import layer_text
from interp.settings.model import EngineSettings, ModelChoice, Position, Site
from interp.settings.prompts import PromptSettings


class OutputSettings(Settings):
    """Where a run is saved. Not recorded in the run, which can be moved."""

    out: Annotated[Path, AfterValidator(Path.expanduser)] | None = Field(
        None, exclude=True, description="The run folder to write."
    )
    overwrite: bool = Field(
        False, exclude=True, description="Replace the run folder that `out` already holds."
    )


class ReadSettings(Settings):
    """Where in the model to look."""

    layers: Annotated[str, BeforeValidator(layer_text)] = Field(
        "all", description="all, a list (15,17,19), a range (10-20) or -1. Counted from 0."
    )
    site: Site = Field("attn_out", description="What to read in each layer.")
    position: Position = Field(
        "last", description="The last prompt token, or the mean over the query's tokens."
    )


class InsideSettings(OutputSettings, EngineSettings, ReadSettings, PromptSettings, ModelChoice):
    """What every look inside a model takes. Pydantic lists the last base's fields first."""


class LayerSimSettings(InsideSettings):
    queries: int = Field(
        100,
        ge=4,
        description="Composite queries per context. As many simple ones are added.",
    )
