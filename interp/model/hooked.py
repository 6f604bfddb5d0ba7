"""The model as experiments and users see it."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import Any

import pandas as pd
import torch

from interp.dataset.episode import Episode
from interp.errors import InterpError
from interp.model.answers import Reply, Speller
from interp.model.architectures import Architecture
from interp.model.capture import Activations, Capture
from interp.model.decoding import PlainDecoder, TreeDecoder
from interp.model.edits import Edit
from interp.model.interventions import Intervention
from interp.model.layouts import run_plain, run_tree
from interp.model.passes import Passes, Reader, device_of
from interp.model.resolving import resolve
from interp.model.scoring import Scoring, open_replies
from interp.model.sinks import SinkFinder
from interp.model.tokens import Tokens, tokenise
from interp.progress import progress
from interp.settings.layers import LayerChoice, pick_layers
from interp.settings.model import CaptureSettings, EngineSettings

Interventions = Intervention | Iterable[Intervention]

_LIBRARIES = ("accelerate", "torch", "transformer_lens", "transformers")


class HookedModel:
    """A causal language model that runs episodes. Get one from `interp.load`."""

    def __init__(
        self, name: str, revision: str | None, config: Any, tokenizer: Any, build: Callable[[], Any]
    ) -> None:
        self.name, self.revision, self.tokenizer = name, revision, tokenizer
        self._config, self._architecture = config, Architecture.of(config)
        self._build = build
        self._built_in_hooks: set[int] | None = None

    @cached_property
    def bridge(self) -> Any:
        """The TransformerLens bridge. Experiments check their input before they load it."""
        bridge = self._build()
        self._built_in_hooks = _hook_ids(bridge)  # Some architectures come with a few.
        return bridge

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
            sites: Any of `attn_out`, `z`, `mlp_out` and `resid_post`.
            layers: `"all"`, `"10-20"`, a number or a list. They come back in ascending order.
            position: The `last` prompt token, or the `mean` over the query's tokens.
            layout: `tree` runs the context once, and `plain` runs each prompt in full. `auto` is
                tree wherever that is exact, and warns otherwise.
            interventions: Any `Block`, `Patch` and `Steer` to apply, in order.
        """
        sites = [sites] if isinstance(sites, str) else list(sites)
        CaptureSettings.of(sites=sites, position=position)
        picked = pick_layers(layers, self.n_layers)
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
            "name": self.name,
            "revision": self.revision,
            "dtype": str(self.dtype).removeprefix("torch."),
            "device": str(self.device),
            "n_layers": self.n_layers,
        }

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
        return Speller(self.tokenizer, [each for each in ids if each is not None])

    def _replies(self, episode: Episode, tokens: Tokens, every_candidate: bool) -> list[Reply]:
        most = self._architecture.max_tokens
        return open_replies(self._speller, episode, tokens, most, every_candidate)

    def _scoring(self, layout: str, edit: Edit | None = None, context: Any = None) -> Scoring:
        """An `edit`, or a `context` that has been run, belongs to one episode."""
        if layout == "plain":
            return Scoring(self._speller, PlainDecoder(self.bridge.eval(), edit))
        return Scoring(self._speller, TreeDecoder(self._passes().edited(edit), context))

    def _passes(self, depth: int | None = None) -> Passes:
        return Passes(self.bridge.eval(), self._architecture, depth or self.n_layers)

    def _edit(
        self, interventions: Interventions, episode: Episode, tokens: Tokens, layout: str
    ) -> Edit | None:
        sinks = cache(lambda: self._sinks(tokens, layout))
        edit = resolve(interventions, self.bridge, episode, tokens, sinks)
        return edit if edit.first_layer < self.n_layers else None

    def _sinks(self, tokens: Tokens, layout: str) -> list[int]:
        finder = SinkFinder(self.bridge, len(tokens.prefix))
        self._run(tokens.select([0]), self.n_layers, finder, layout)
        return finder.sinks()

    def _tokenise(self, episode: Episode) -> Tokens:
        tokens = tokenise(self.tokenizer, episode)
        limit = self._architecture.max_tokens
        if limit is not None and tokens.longest > limit:
            raise InterpError(
                f"A prompt has {tokens.longest} tokens, but {self.name} takes at most {limit}. "
                "Use fewer examples (k, kc); prompts are never truncated."
            )
        return tokens

    @property
    def _has_users_hooks(self) -> bool:
        built_in = self._built_in_hooks
        if built_in is None:
            return False
        return bool(_hook_ids(self.bridge) - built_in) or has_torch_hooks(
            self.bridge.original_model
        )

    def _why_not_tree(self) -> str | None:
        # A hook that indexes positions, as in `x[:, -1]`, would be wrong on a packed row.
        if self._has_users_hooks:
            return "your own hooks expect one prompt per row"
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


def _hook_ids(bridge: Any) -> set[int]:
    return {handle.hook.id for point in bridge.hook_dict.values() for handle in point.fwd_hooks}


def has_torch_hooks(model: torch.nn.Module) -> bool:
    """Whether any PyTorch forward hook is a user's. The libraries add theirs as they run."""
    return any(
        str(getattr(hook, "func", hook).__module__).partition(".")[0] not in _LIBRARIES
        for module in model.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )
