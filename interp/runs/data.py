"""Everything that a run produced."""

import platform
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from interp.dataset.episode import Episode

ALL = -1
"""In a table's `layer` or `head`: no single one."""


@dataclass(frozen=True, eq=False)
class RunData:
    """Enough to draw the report again without the model."""

    command: str
    settings: dict[str, Any]
    model: dict[str, Any]
    """Its name, revision, dtype, device and number of layers."""
    skills: dict[str, str]
    """The skill that each simple kind stands for."""
    layout: str
    versions: dict[str, str]
    warnings: list[str]
    episodes: list[Episode]
    tables: dict[str, pd.DataFrame]
    """Tidy tables, `summary` first."""
    arrays: dict[str, np.ndarray]
    parts: dict[str, "RunData"] = field(default_factory=dict)
    """A study's runs, each saved as a run folder inside its own."""

    @property
    def own_prompts(self) -> bool:
        """Whether the prompts are a user's, with kinds of any name, and not a task's."""
        return self.settings.get("prompts") is not None


def library_versions(*only: str) -> dict[str, str]:
    """The versions of Python, this package, and the libraries that run a model or `only` these."""
    used = only or ("torch", "transformers", "transformer-lens", "scikit-learn", "numpy")
    names = ("interp-compose", *used)
    return {"python": platform.python_version()} | {name: version(name) for name in names}
