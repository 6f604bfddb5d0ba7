"""The model as experiments and users see it."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch

from interp.dataset.episode import Episode
from interp.errors import InterpError
from interp.model.architectures import Architecture
from interp.model.attention import Attention, AttentionReader
from interp.model.capture import Activations, Capture
from interp.model.layouts import Reader, device_of, run_plain, run_tree
from interp.model.tokens import Tokens, tokenise
from interp.settings.layers import LayerChoice, pick_layers
from interp.settings.model import CaptureSettings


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
    ) -> Activations:
        """Each query's activations, in the episode's order.

        Args:
            sites: Any of `attn_out`, `z`, `mlp_out` and `resid_post`.
            layers: `"all"`, `"10-20"`, a number or a list. They come back in ascending order.
            position: The `last` prompt token, or the `mean` over the query's tokens.
            layout: `tree` runs the context once, and `plain` runs each prompt in full. `auto` is
                tree wherever that is exact, and warns otherwise.
        """
        sites = [sites] if isinstance(sites, str) else list(sites)
        CaptureSettings.of(sites=sites, position=position, layout=layout)
        picked = pick_layers(layers, self.n_layers)
        tokens = self._tokenise(episode)
        layout, fallback = self._choose_layout(layout)
        if fallback:
            warnings.warn(fallback, stacklevel=2)
        return self._capture(tokens, sites, picked, position, layout)

    # The methods below are for the experiments in this package. They are not public.

    def _capture(
        self, tokens: Tokens, sites: list[str], layers: list[int], position: str, layout: str
    ) -> Activations:
        reader = Capture(self.bridge, tokens, sites, layers, position)
        self._run(tokens, layers[-1] + 1, reader, layout)
        return Activations(reader.tensors(), layers, layout)

    def _attention(
        self,
        tokens: Tokens,
        kinds: list[str],
        layers: list[int],
        position: str,
        weight_by: str | None,
        layout: str,
    ) -> Attention:
        reader = AttentionReader(self.bridge, tokens, kinds, layers, position, weight_by)
        self._run(tokens, self.n_layers, reader, layout)
        return reader.result()

    def _tokenise(self, episode: Episode) -> Tokens:
        tokens = tokenise(self.tokenizer, episode)
        limit = self._architecture.max_tokens
        if limit is not None and tokens.longest > limit:
            raise InterpError(
                f"A prompt has {tokens.longest} tokens, but {self.name} takes at most {limit}. "
                "Use fewer examples (k, kc); prompts are never truncated."
            )
        return tokens

    def _why_not_tree(self) -> str | None:
        # A hook that indexes positions, as in `x[:, -1]`, would be wrong on a packed row.
        if self._built_in_hooks is not None and _hook_ids(self.bridge) - self._built_in_hooks:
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

    @torch.no_grad()
    def _run(self, tokens: Tokens, depth: int, reader: Reader, layout: str) -> None:
        self.bridge.eval()
        if layout == "tree":
            run_tree(self.bridge, self._architecture, tokens, depth, reader)
        else:
            run_plain(self.bridge, tokens, depth, reader)

    def __repr__(self) -> str:
        return f"<HookedModel {self.name}: {self.n_layers} layers>"


def _hook_ids(bridge: Any) -> set[int]:
    return {handle.hook.id for point in bridge.hook_dict.values() for handle in point.fwd_hooks}
