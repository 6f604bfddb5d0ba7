"""Checking interventions against a model and an episode, and finding the tokens that they mean."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.dataset.episode import Episode, Span
from interp.errors import InterpError, unknown
from interp.model.engine.architectures import Architecture
from interp.model.engine.backend import Backend
from interp.model.engine.bridge import Bridge
from interp.model.engine.edits import ActivationEdit, Edit, MaskEdit
from interp.model.interventions import Block, Intervention, Names, Patch, Steer
from interp.model.text.tokenised import TokenisedEpisode
from interp.model.text.tokens import token_spans
from interp.settings.layers import LayerChoice, pick_layers
from interp.settings.sites import OWN_SITES, check_changeable, site_layers

_SOURCES = ("query", "answer", "both", "all")


Changes = Sequence[Intervention | ActivationEdit]
"""Users' interventions, and the edits that experiments make themselves."""


def resolve(
    changes: Sequence[Any],
    backend: Backend,
    tokenised: TokenisedEpisode,
    sinks: Callable[[], Sequence[int]],
) -> Edit:
    """`sinks` costs a pass over the context, so it is called only where it is needed."""
    bridge = backend.load()
    edits: list[MaskEdit | ActivationEdit] = []
    for change in changes:
        if isinstance(change, Block):
            backend.check_can_block()
            edits.append(_mask_edit(change, backend.architecture, tokenised, sinks))
        elif isinstance(change, Patch | Steer):
            edits.append(_activation_edit(change, bridge, len(tokenised.tokens.suffixes)))
        elif isinstance(change, ActivationEdit):
            edits.append(change)
        else:
            raise InterpError(f"An intervention is a Block, a Patch or a Steer, not {change!r}.")
    return Edit(bridge, tokenised.tokens, edits)


def chosen_spans(block: Block, episode: Episode) -> set[Span]:
    """The labelled parts of the context that a block names."""
    spans = episode.spans
    if not spans:
        raise InterpError("The context has no labelled examples to block.")
    kinds = _known("kind of example", block.kinds, [span.kind for span in spans])
    parts = _known("part", block.parts, [span.part for span in spans])
    examples = {span.example for span in spans}
    if block.examples is not None:
        wanted = set(block.examples) if isinstance(block.examples, Iterable) else {block.examples}
        if not wanted <= examples:
            raise InterpError(f"The context has no example {(wanted - examples).pop()!r}.")
        examples = wanted
    return {
        span
        for span in spans
        if span.kind in kinds and span.part in parts and span.example in examples
    }


def _known(what: str, names: Names, known: list[str]) -> set[str]:
    """The known names that were asked for. None asks for all, and `simple` for the simple kinds."""
    if names is None:
        return set(known)
    simple_kinds = {name for name in known if re.fullmatch(r"simple\d+", name)}
    chosen = set()
    for name in names if isinstance(names, tuple) else [names]:
        if name in known:
            chosen.add(str(name))
        elif name == "simple" and simple_kinds:
            chosen |= simple_kinds
        else:
            raise unknown(what, str(name), dict.fromkeys(known))
    return chosen


def _mask_edit(
    block: Block,
    architecture: Architecture,
    tokenised: TokenisedEpisode,
    sinks: Callable[[], Sequence[int]],
) -> MaskEdit:
    if block.source not in _SOURCES:
        raise unknown("source", str(block.source), _SOURCES)
    layers = pick_layers(block.layers, architecture.n_layers)
    layers = architecture.with_attention(layers, block.layers)
    heads = _heads(block.heads, architecture.n_heads)
    blocked = chosen_spans(block, tokenised.episode)
    spans = token_spans(tokenised.episode, tokenised.tokens.prefix_bounds)
    inside = np.array([span in blocked for span in spans], dtype=bool)
    keys = inside.copy()
    if not block.sinks and keys.any():
        keys[[0, *sinks()]] = False  # The first token is one even in a context too short to tell.
    return MaskEdit(
        layers,
        heads,
        keys,
        # A sink that is spared keeps its own view too, without which it may stop being one.
        context=~inside & (block.source == "all"),
        query=block.source != "answer",
        answer=block.source != "query",
    )


def _heads(choice: LayerChoice, n_heads: int) -> list[int] | None:
    picked = pick_layers(choice, n_heads, "head")
    return None if len(picked) == n_heads else picked


def _activation_edit(change: Patch | Steer, bridge: Bridge, queries: int) -> ActivationEdit:
    layer, *more = pick_layers(change.layer, len(bridge.blocks))
    if more:
        raise InterpError("A Patch or a Steer takes one layer: give one for each layer.")
    site_layers([change.site], layer, len(bridge.blocks))
    check_changeable(change.site)
    if isinstance(change, Steer):
        direction = _vectors(change.direction, change.site, bridge, queries)
        if not isinstance(change.strength, Real) or not math.isfinite(change.strength):
            raise InterpError(f"Bad strength {change.strength!r}: it should be a number.")
        return ActivationEdit(change.site, layer, direction * change.strength, add=True)
    values = _vectors(change.values, change.site, bridge, queries)
    heads = _heads(change.heads, bridge.cfg.n_heads)
    if heads is not None and change.site != "z":
        raise InterpError(f"Only the site z has heads, and {change.site} does not.")
    return ActivationEdit(change.site, layer, values, heads=heads)


def _vectors(given: Any, site: str, bridge: Bridge, queries: int) -> Float[Tensor, "query feature"]:
    """A user's values, as one flat vector for each query."""
    try:
        values = _tensor(given).float()
    except (TypeError, ValueError, RuntimeError):
        raise InterpError("An intervention's values must be an array of numbers.") from None
    z_by_head = site == "z" and values.shape[-2:] == (bridge.cfg.n_heads, bridge.cfg.d_head)
    hook_by_head = site not in OWN_SITES and values.ndim == 3
    if z_by_head or hook_by_head:
        values = values.flatten(-2)
    if values.ndim == 1:
        values = values.expand(queries, -1)
    if values.ndim != 2 or len(values) != queries:
        raise InterpError(
            f"Values of shape {list(values.shape)} fit neither one vector nor one for each of the "
            f"{queries} queries. From a capture, take one layer: cache[site][:, index]."
        )
    if not values.isfinite().all():
        raise InterpError("An intervention's values hold NaN or infinity.")
    return values


def _tensor(given: Any) -> Tensor:
    """NumPy cannot take a tensor that has a gradient, is in bfloat16 or is on a GPU."""
    if torch.is_tensor(given):
        return given.detach()
    if isinstance(given, list | tuple) and any(map(torch.is_tensor, given)):
        return torch.stack([_tensor(item).cpu().float() for item in given])
    return torch.tensor(np.array(given))
