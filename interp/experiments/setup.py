"""What every experiment does first and last."""

import platform
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp.dataset.episode import Episode
from interp.dataset.tasks import definition
from interp.model.loading import prepare
from interp.result import Result
from interp.runs.data import RunData
from interp.runs.folder import check_destination
from interp.settings.experiments import InsideSettings
from interp.settings.layers import pick_layers

_LIBRARIES = (
    "interp-compose",
    "torch",
    "transformers",
    "transformer-lens",
    "scikit-learn",
    "numpy",
)


class Setup:
    """An experiment's model and prompts, checked against each other before any weights load."""

    def __init__(self, model: Any, settings: InsideSettings, episodes: Sequence[Episode]) -> None:
        if settings.out is not None:
            check_destination(settings.out, settings.overwrite)
        self.model = prepare(model, settings)
        self.settings, self.episodes = settings, list(episodes)
        self.layers = pick_layers(settings.layers, self.model.n_layers)
        self.tokens = [self.model._tokenise(episode) for episode in episodes]
        self.layout, fallback = self.model._choose_layout(settings.layout)
        self.warnings: list[str] = []
        if fallback:
            self.warn(fallback)

    @property
    def rounding(self) -> float:
        """The relative step between neighbouring numbers of the model's dtype."""
        return torch.finfo(self.model.dtype).eps

    def capture(self, context: int) -> Float[Tensor, "query layer ..."]:
        """The activations that the settings ask for, for one of the episodes."""
        site, position = self.settings.site, self.settings.position
        tokens = self.tokens[context]
        return self.model._capture(tokens, [site], self.layers, position, self.layout)[site]

    def warn(self, message: str) -> None:
        """Tell the user now, and again in the report."""
        self.warnings.append(message)
        warnings.warn(message, stacklevel=3)

    def finish(
        self, command: str, tables: dict[str, pd.DataFrame], arrays: dict[str, np.ndarray]
    ) -> Result:
        """The result, which is saved if the settings name a folder."""
        model, settings = self.model, self.settings
        run = RunData(
            command=command,
            settings=settings.model_dump(mode="json") | {"model": model.name},
            model={
                "name": model.name,
                "revision": model.revision,
                "dtype": str(model.dtype).removeprefix("torch."),
                "device": str(model.device),
                "n_layers": model.n_layers,
            },
            skills=definition(settings.task).skills,
            layout=self.layout,
            versions={"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
            warnings=self.warnings,
            episodes=self.episodes,
            tables=tables,
            arrays={"layers": np.array(self.layers), **arrays},
        )
        result = Result(run)
        if settings.out is not None:
            result.save(settings.out, overwrite=settings.overwrite)
        return result
