"""The options of `check`."""

from interp.settings.model import LoadSettings, ModelChoice
from interp.settings.prompts import PromptSettings


class CheckSettings(LoadSettings, PromptSettings, ModelChoice):
    queries: int = PromptSettings.like("queries", 4, ge=1)
