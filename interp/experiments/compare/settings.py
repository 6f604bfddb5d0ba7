"""The options of `compare`."""

from pydantic import Field

from interp.settings.base import Settings
from interp.settings.output import Names, OutputSettings


class LabelChoice(Settings):
    labels: Names | None = Field(
        None, description="A name for each run (a,b). Default: what differs between them."
    )


class CompareSettings(OutputSettings, LabelChoice):
    pass
