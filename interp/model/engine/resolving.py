"""Checking interventions against a model and an episode, and finding the tokens that they mean."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch

from interp.dataset.episode import Episode, Span
from interp.errors import InterpError, unknown
from interp.model.engine.edits import Cut, Edit, Write
from interp.model.interventions import Block, Intervention, Names, Patch, Steer
from interp.model.text.tokens import Tokens, token_spans
from interp.settings.layers import LayerChoice, pick_layers
from interp.settings.sites import OWN_SITES, check_changeable, site_layers

_SOURCES = ("query", "answer", "both", "all")


def resolve(
    interventions: Intervention | Iterable[Intervention],
    bridge: Any,
    episode: Episode,
    tokens: Tokens,
    sinks: Callable[[], Sequence[int]],
) -> Edit:
    """`sinks` costs a pass over the context, so it is called only where it is needed."""
    given = list(interventions) if isinstance(interventions, Iterable) else [interventions]
    changes: list[Cut | Write] = []
    for each in given:
        if isinstance(each, Block):
            changes.append(_cut(each, bridge, episode, tokens, sinks))
        elif isinstance(each, Patch | Steer):
            changes.append(_write(each, bridge, len(tokens.suffixes)))
        else:
            raise InterpError(f"An intervention is a Block, a Patch or a Steer, not {each!r}.")
    return Edit(bridge, tokens, *changes)


def chosen_spans(block: Block, episode: Episode) -> set[Span]:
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
    return {s for s in spans if s.kind in kinds and s.part in parts and s.example in examples}


def _known(what: str, names: Names, known: list[str]) -> set[str]:
    if names is None:
        return set(known)
    chosen = set()
    for name in names if isinstance(names, tuple) else [names]:
        simple = {each for each in known if name == "simple" and re.fullmatch(r"simple\d+", each)}
        if name not in known and not simple:
            raise unknown(what, str(name), dict.fromkeys(known))
        chosen |= {str(name)} if name in known else simple
    return chosen


def _cut(
    block: Block, bridge: Any, episode: Episode, tokens: Tokens, sinks: Callable[[], Sequence[int]]
) -> Cut:
    if block.source not in _SOURCES:
        raise unknown("source", str(block.source), _SOURCES)
    layers, heads = pick_layers(block.layers, len(bridge.blocks)), _heads(block.heads, bridge)
    spans = chosen_spans(block, episode)
    inside = np.array([s in spans for s in token_spans(episode, tokens.prefix_bounds)], dtype=bool)
    keys = inside.copy()
    if not block.sinks and keys.any():
        keys[[0, *sinks()]] = False  # The first token is one even in a context too short to tell.
    # A sink that is spared keeps its own view too, without which it may stop being one.
    context = ~inside & (block.source == "all")
    return Cut(layers, heads, keys, context, block.source != "answer", block.source != "query")


def _heads(choice: LayerChoice, bridge: Any) -> list[int] | None:
    picked = pick_layers(choice, bridge.cfg.n_heads, "head")
    return None if len(picked) == bridge.cfg.n_heads else picked


def _write(change: Patch | Steer, bridge: Any, queries: int) -> Write:
    layer, *more = pick_layers(change.layer, len(bridge.blocks))
    if more:
        raise InterpError("A Patch or a Steer takes one layer: give one for each layer.")
    site_layers([change.site], layer, len(bridge.blocks))
    check_changeable(change.site)
    given = change.values if isinstance(change, Patch) else change.direction
    try:
        values = given.detach() if torch.is_tensor(given) else torch.tensor(np.array(given))
    except (TypeError, ValueError):
        raise InterpError("An intervention's values must be an array of numbers.") from None
    values = values.float()
    split = change.site == "z" and values.shape[-2:] == (bridge.cfg.n_heads, bridge.cfg.d_head)
    if split or (values.ndim == 3 and change.site not in OWN_SITES):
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
    if isinstance(change, Steer):
        if not isinstance(change.strength, Real) or not math.isfinite(change.strength):
            raise InterpError(f"Bad strength {change.strength!r}: it should be a number.")
        return Write(change.site, layer, values * change.strength, add=True)
    heads = _heads(change.heads, bridge)
    if heads is not None and change.site != "z":
        raise InterpError(f"Only the site z has heads, and {change.site} does not.")
    return Write(change.site, layer, values, heads=heads)
