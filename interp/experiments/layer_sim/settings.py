"""The options of `layer-sim`."""

from interp.settings.command import PROMPT_OPTIONS, Command, Need, StudyPart
from interp.settings.experiments import InsideSettings
from interp.settings.prompts import PromptSettings


class LayerSimSettings(InsideSettings):
    queries: int = PromptSettings.like("queries", 100, ge=4)


COMMAND = Command(
    LayerSimSettings,
    "Compare the queries' activations in every layer.",
    defines_measure=("site", "position"),
    in_study=StudyPart(
        "Does it tell the kinds apart?",
        options=(*PROMPT_OPTIONS, "layers", "site", "position"),
        figures=("similarity", "gap"),
        needs=(Need.KINDS,),
    ),
)
