"""Everything that a run produced."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from interp.dataset.episode import Episode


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
