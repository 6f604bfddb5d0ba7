"""The options of `rerun`."""

from pydantic import Field

from interp.settings.output import OutputSettings


class RerunSettings(OutputSettings):
    model: str | None = Field(
        None, description="Where the run's model is now, if it has moved or was passed in memory."
    )
    device: str | None = Field(None, description="A torch device, in place of the run's.")
