"""The model as users see it."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd
import torch

from interp.dataset.episode import Episode
from interp.model.engine.backend import Backend
from interp.model.engine.bridge import device_of
from interp.model.info import ModelInfo
from interp.model.interventions import Block, Intervention
from interp.model.readers.capture import Activations
from interp.model.runner import Runner
from interp.settings.layers import LayerChoice
from interp.settings.model import CaptureSettings, EngineSettings
from interp.settings.sites import in_attention, site_layers

Interventions = Intervention | Iterable[Intervention]


class HookedModel:
    """A causal language model that runs episodes. Get one from `interp.load`.

    `info`, `backend`, `runner` and `record` serve the package's experiments, and may change.
    """

    def __init__(self, info: ModelInfo, backend: Backend) -> None:
        self.info, self.backend = info, backend
        self.name, self.revision = info.origin.name, info.origin.revision
        self.tokenizer = info.tokenizer

    @property
    def bridge(self) -> Any:
        """The TransformerLens bridge. Experiments check their input before they load it."""
        return self.backend.load()

    @property
    def n_layers(self) -> int:
        """The number of transformer blocks."""
        return self.info.architecture.n_layers

    @property
    def device(self) -> torch.device:
        """Where results are returned: the device of the model's first weights."""
        return device_of(self.bridge)

    @property
    def dtype(self) -> torch.dtype:
        """The type of the activations."""
        return self.bridge.cfg.dtype

    def capture(
        self,
        episode: Episode,
        sites: str | Sequence[str] = ("attn_out",),
        *,
        layers: LayerChoice = "all",
        position: str = "last",
        layout: str = "auto",
        interventions: Interventions = (),
    ) -> Activations:
        """Read each query's activations.

        Args:
            episode: A context and its queries.
            sites: Any of `attn_out`, `z`, `mlp_out`, `resid_post`, and TransformerLens's hooks
                with one value per token, such as `mlp.hook_post` or `blocks.3.attn.hook_q`.
            layers: `"all"`, `"10-20"`, a number or a list. They come back in ascending order.
                In a hybrid, `all` means the layers that have the sites.
            position: The `last` prompt token, or the `mean` over the query's tokens.
            layout: `tree` runs the context once, and `plain` runs each prompt in full. `auto` is
                tree wherever that is exact, and warns otherwise.
            interventions: Any `Block`, `Patch` and `Steer` to apply, in order.

        Returns:
            A tensor for each site, [query, layer, d_model], with the queries in the episode's
            order. `z` is [query, layer, head, d_head].
        """
        sites = [sites] if isinstance(sites, str) else list(sites)
        CaptureSettings.of(sites=sites, position=position)
        picked = site_layers(sites, layers, self.n_layers)
        if any(map(in_attention, sites)):
            picked = self.info.architecture.with_attention(picked, layers)
        runner, changes = self._prepare(episode, layout, interventions)
        (tensors,) = runner.capture(sites, picked, position, changes)
        return Activations(tensors, picked, runner.layout)

    def score(
        self, episode: Episode, *, layout: str = "auto", interventions: Interventions = ()
    ) -> pd.DataFrame:
        """Decode each query's answer greedily, and grade it.

        Args:
            episode: A context and its queries.
            layout: As in `capture`.
            interventions: As in `capture`.

        Returns:
            A row per query, with its `output`, whether that is `correct`, its `class` of error,
            and a `logp_` column for the right answer and for each wrong candidate.
        """
        runner, changes = self._prepare(episode, layout, interventions)
        completions = runner.decode(changes, every_candidate=True)
        return pd.DataFrame([completion.row() for completion in completions])

    def runner(
        self,
        episodes: Sequence[Episode],
        layout: str = "auto",
        warn: Callable[[str], None] = warnings.warn,
    ) -> Runner:
        """The episodes, ready to run. `warn` hears of a fall back to the plain layout."""
        return Runner(self.info, self.backend, episodes, layout, warn)

    def record(self) -> dict[str, Any]:
        """What a run records of its model."""
        return self.info.record(self.bridge) | self.backend.record()

    def _prepare(
        self, episode: Episode, choice: str, interventions: Interventions
    ) -> tuple[Runner, list[Any]]:
        runner = self.runner([episode], EngineSettings.of(layout=choice).layout)
        changes = list(interventions) if isinstance(interventions, Iterable) else [interventions]
        if runner.count_idle([change for change in changes if isinstance(change, Block)]):
            warnings.warn(
                "A Block hides no token: no span fits all its choices, no token starts in those "
                "that do, or they hold only sinks.",
                stacklevel=3,
            )
        return runner, changes

    def __repr__(self) -> str:
        return f"<HookedModel {self.name}: {self.n_layers} layers>"
