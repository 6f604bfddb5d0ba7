"""The options of `check`."""

from pydantic import Field

from interp.settings.model import LoadSettings, ModelChoice
from interp.settings.prompts import PromptSettings


class CheckSettings(LoadSettings, PromptSettings, ModelChoice):
    queries: int = Field(4, ge=1, description=PromptSettings.model_fields["queries"].description)
