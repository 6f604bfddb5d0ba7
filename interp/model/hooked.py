"""The model as experiments and users see it."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import Any

import pandas as pd
import torch

from interp.dataset.episode import Episode
from interp.errors import InterpError
from interp.model.engine.architectures import Architecture
from interp.model.engine.decoding import PlainDecoder, TreeDecoder
from interp.model.engine.edits import Edit
from interp.model.engine.layouts import run_plain, run_tree
from interp.model.engine.memory import Chunk
from interp.model.engine.passes import Passes, Reader, device_of
from interp.model.engine.resolving import resolve
from interp.model.engine.scoring import Scoring, open_replies
from interp.model.engine.users_hooks import has_hooks
from interp.model.interventions import Intervention
from interp.model.readers.capture import Activations, Capture
from interp.model.readers.sinks import SinkFinder
from interp.model.sources.origins import Origin
from interp.model.text.candidates import Reply, Speller
from interp.model.text.framing import Frame
from interp.model.text.tokens import Tokens, tokenise
from interp.progress import progress
from interp.settings.layers import LayerChoice
from interp.settings.model import CaptureSettings, EngineSettings
from interp.settings.sites import site_layers

Interventions = Intervention | Iterable[Intervention]


class HookedModel:
    """A causal language model that runs episodes. Get one from `interp.load`."""

    def __init__(
        self, origin: Origin, config: Any, tokenizer: Any, frame: Frame, build: Callable[[], Any]
    ) -> None:
        self.name, self.revision, self.tokenizer = origin.name, origin.revision, tokenizer
        self._origin, self._frame, self._build = origin, frame, build
        self._config, self._architecture = config, Architecture.of(config)
        self._chunk = Chunk()

    @cached_property
    def bridge(self) -> Any:
        """The TransformerLens bridge. Experiments check their input before they load it."""
        return self._build()

    @property
    def n_layers(self) -> int:
        return self._architecture.n_layers

    @property
    def device(self) -> torch.device:
        return device_of(self.bridge)

    @property
    def dtype(self) -> torch.dtype:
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
        """Each query's activations, in the episode's order.

        Args:
            sites: Any of `attn_out`, `z`, `mlp_out`, `resid_post`, and TransformerLens's hooks
                with one value per token, such as `mlp.hook_post` or `blocks.3.attn.hook_q`.
            layers: `"all"`, `"10-20"`, a number or a list. They come back in ascending order.
            position: The `last` prompt token, or the `mean` over the query's tokens.
            layout: `tree` runs the context once, and `plain` runs each prompt in full. `auto` is
                tree wherever that is exact, and warns otherwise.
            interventions: Any `Block`, `Patch` and `Steer` to apply, in order.
        """
        sites = [sites] if isinstance(sites, str) else list(sites)
        CaptureSettings.of(sites=sites, position=position)
        picked = site_layers(sites, layers, self.n_layers)
        tokens = self._tokenise(episode)
        layout = self._announce_layout(layout)
        reader = Capture(self.bridge, tokens, sites, picked, position)
        edit = self._edit(interventions, episode, tokens, layout)
        self._run(tokens, picked[-1] + 1, reader, layout, edit)
        return Activations(reader.tensors(), picked, layout)

    def score(
        self, episode: Episode, *, layout: str = "auto", interventions: Interventions = ()
    ) -> pd.DataFrame:
        """A row per query: its greedy output, judged, and its candidates' log-probabilities."""
        tokens = self._tokenise(episode)
        replies = self._replies(episode, tokens, every_candidate=True)
        layout = self._announce_layout(layout)
        scoring = self._scoring(layout, self._edit(interventions, episode, tokens, layout))
        scoring.add(0, tokens, replies)
        return pd.DataFrame(scoring.records()).drop(columns="context_id")

    # The methods below are for the experiments in this package. They are not public.

    def _facts(self) -> dict[str, Any]:
        """What a run records of its model."""
        return {
            **self._origin.facts(),
            "dtype": str(self.dtype).removeprefix("torch."),
            "device": str(self.device),
            "n_layers": self.n_layers,
            **self._framing(),
            **({"compatibility_mode": True} if self.bridge.compatibility_mode else {}),
        }

    def _framing(self) -> dict[str, Any]:
        """What the model reads besides the prompts."""
        frame = self._frame
        template = {"chat_template": f"{frame.head}{{prompt}}{frame.tail}"} if frame.is_chat else {}
        return {"added_first": self.tokenizer.decode(frame.start) or None, **template}

    def _reframed(self, frame: Frame) -> "HookedModel":
        return HookedModel(
            self._origin, self._config, self.tokenizer, frame, lambda: self.bridge
        )._loaded()

    def _loaded(self) -> "HookedModel":
        self.bridge  # noqa: B018 (loads the weights)
        return self

    def _score(self, episodes: Sequence[Episode], layout: str) -> list[dict[str, Any]]:
        tokens = [self._tokenise(episode) for episode in episodes]
        replies = [self._replies(*each, True) for each in zip(episodes, tokens, strict=True)]
        scoring = self._scoring(self._announce_layout(layout))
        for context in progress(range(len(episodes)), label="Contexts", unit="context"):
            scoring.add(context, tokens[context], replies[context])
        return scoring.records()

    @cached_property
    def _speller(self) -> Speller:
        ends = getattr(self._config.get_text_config(), "eos_token_id", None)
        ids = [self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        return Speller(self.tokenizer, [each for each in ids if each is not None], self._frame)

    def _replies(self, episode: Episode, tokens: Tokens, every_candidate: bool) -> list[Reply]:
        most = self._architecture.max_tokens
        return open_replies(self._speller, episode, tokens, most, every_candidate)

    def _scoring(self, layout: str, edit: Edit | None = None, context: Any = None) -> Scoring:
        """An `edit`, or a `context` that has been run, belongs to one episode."""
        if layout == "plain":
            return Scoring(self._speller, PlainDecoder(self.bridge.eval(), edit))
        return Scoring(self._speller, TreeDecoder(self._passes().edited(edit), context))

    def _passes(self, depth: int | None = None) -> Passes:
        return Passes(self.bridge.eval(), self._architecture, depth or self.n_layers, self._chunk)

    def _edit(
        self, interventions: Interventions, episode: Episode, tokens: Tokens, layout: str
    ) -> Edit | None:
        sinks = cache(lambda: self._sinks(tokens, layout))
        edit = resolve(interventions, self.bridge, episode, tokens, sinks)
        if edit.has_idle_cut:
            warnings.warn(
                "A Block hides no token: no span fits all its choices, no token starts in those "
                "that do, or they hold only sinks.",
                stacklevel=3,
            )
        return edit if edit.first_layer < self.n_layers else None

    def _sinks(self, tokens: Tokens, layout: str) -> list[int]:
        finder = SinkFinder(self.bridge, len(tokens.prefix))
        self._run(tokens.select([0]), self.n_layers, finder, layout)
        return finder.sinks()

    def _tokenise(self, episode: Episode) -> Tokens:
        tokens = tokenise(self.tokenizer, episode, self._frame)
        limit = self._architecture.max_tokens
        if limit is not None and tokens.longest > limit:
            raise InterpError(
                f"A prompt has {tokens.longest} tokens, but {self.name} takes at most {limit}. "
                "Use a shorter context (k, kc); prompts are never truncated."
            )
        return tokens

    @property
    def _has_users_hooks(self) -> bool:
        return "bridge" in vars(self) and has_hooks(self.bridge)

    def _why_not_tree(self) -> str | None:
        # A hook that indexes positions, as in `x[:, -1]`, would be wrong on a packed row.
        if self._has_users_hooks:
            return "your own hooks expect one prompt per row"
        if "bridge" in vars(self) and self.bridge.compatibility_mode:
            return "the bridge is in compatibility mode, which also shifts its activations"
        return self._architecture.why_not_tree

    def _choose_layout(self, choice: str) -> tuple[str, str | None]:
        """The layout to run, and what to tell the user if it is a fallback."""
        if choice == "plain":
            return "plain", None
        if (reason := self._why_not_tree()) is None:
            return "tree", None
        if choice == "tree":
            raise InterpError(f"The tree layout may be wrong here: {reason}. Use auto or plain.")
        return "plain", f"Using the slower plain layout, not tree: {reason}."

    def _announce_layout(self, choice: str) -> str:
        layout, fallback = self._choose_layout(EngineSettings.of(layout=choice).layout)
        if fallback:
            warnings.warn(fallback, stacklevel=3)
        return layout

    @torch.no_grad()
    def _run(
        self, tokens: Tokens, depth: int, reader: Reader, layout: str, edit: Edit | None = None
    ) -> None:
        if layout == "tree":
            run_tree(self._passes(depth).edited(edit), tokens, reader)
        else:
            run_plain(self.bridge.eval(), tokens, depth, reader, edit)

    def __repr__(self) -> str:
        return f"<HookedModel {self.name}: {self.n_layers} layers>"
