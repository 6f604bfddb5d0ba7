"""Interventions as they act on the rows of a forward pass, in either layout."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.errors import InterpError
from interp.model.engine.hook_points import Site, hook_point
from interp.model.engine.packing import Pack, Step
from interp.model.text.tokens import Tokens

Rows = Pack | Step


@dataclass(frozen=True, eq=False)
class Cut:
    """Attention that is blocked."""

    layers: list[int]
    heads: list[int] | None
    keys: Bool[np.ndarray, " shared"]
    """The context's tokens that are hidden."""
    context: Bool[np.ndarray, " shared"]
    """The context's tokens that they are hidden from."""
    query: bool
    answer: bool


@dataclass(frozen=True, eq=False)
class Write:
    """Values that replace a site's, or are added to it, at one token of each query."""

    site: str
    layer: int
    values: Float[Tensor, "query feature"]
    add: bool = False
    heads: list[int] | None = None
    steps: Int[np.ndarray, " query"] | int = 0
    """How many tokens after the prompt's last."""

    def only(self, queries: Bool[np.ndarray, " query"]) -> "Write":
        # No token that a query owns comes before its last prompt token.
        return replace(self, steps=np.where(queries, self.steps, -1))


class Edit:
    """Cuts and writes for one episode's tokens."""

    def __init__(self, bridge: Any, tokens: Tokens, *changes: Cut | Write) -> None:
        self._bridge, self._shared = bridge, len(tokens.prefix)
        self._lasts = np.array([self._shared + len(suffix) - 1 for suffix in tokens.suffixes])
        self._cuts = [each for each in changes if isinstance(each, Cut)]
        self._writes = {w: Site(bridge, w.site, w.layer) for w in changes if isinstance(w, Write)}
        self.in_attention = any(site.is_hook for site in self._writes.values())
        layers = [*(w.layer for w in self._writes), *(n for c in self._cuts for n in c.layers)]
        self.first_layer = min(layers, default=len(bridge.blocks))
        self.has_idle_cut = not all(cut.keys.any() for cut in self._cuts)
        self.changes_context = any(cut.context.any() for cut in self._cuts)

    def touched(self, rows: Rows) -> Bool[np.ndarray, " row"]:
        """The rows that it changes directly."""
        each = [self._cut_rows(cut, rows) for cut in self._cuts]
        each += [self._written_rows(write, rows) for write in self._writes]
        return np.any([np.zeros(len(rows.ids), dtype=bool), *each], axis=0)

    @contextmanager
    def applied(self, rows: Rows, depth: int, verify: bool = False) -> Iterator[None]:
        """For one pass through `depth` layers. `verify` reads the weights, to see them blocked."""
        waiting: set[Write] = set()
        with ExitStack() as stack:
            for layer, hidden in self._hidden(rows, depth).items():
                attention = self._bridge.blocks[layer].attn
                hide = partial(_hide, hidden)
                stack.enter_context(attention.register_forward_pre_hook(hide, with_kwargs=True))
                if verify:
                    point = hook_point(self._bridge, layer, ["attn.hook_pattern"], "attention")
                    stack.enter_context(point.register_forward_hook(partial(_verify, hidden)))
            for write, site in self._writes.items():
                if write.layer < depth and (chosen := self._written_rows(write, rows)).any():
                    waiting.add(write)
                    hook = partial(self._write, write, rows, np.flatnonzero(chosen), waiting)
                    stack.enter_context(site.point.register_forward_hook(hook))
            yield
        for write in waiting:
            raise InterpError(f"This model never ran its {write.site} hook in layer {write.layer}.")

    def _cut_rows(self, cut: Cut, rows: Rows) -> Bool[np.ndarray, " row"]:
        answer = (rows.owners >= 0) & (rows.positions > self._lasts[rows.owners])
        later = np.where(answer, cut.answer, cut.query)
        return np.where(rows.positions < self._shared, _at(cut.context, rows.positions), later)

    def _written_rows(self, write: Write, rows: Rows) -> Bool[np.ndarray, " row"]:
        return (rows.owners >= 0) & (rows.positions == (self._lasts + write.steps)[rows.owners])

    def _hidden(self, rows: Rows, depth: int) -> dict[int, Bool[Tensor, "_head row key"]]:
        masks: dict[int, Tensor] = {}
        for cut in self._cuts:
            pairs = self._cut_rows(cut, rows)[:, None] & _at(cut.keys, rows.key_positions)
            if not pairs.any():
                continue
            heads = np.ones(1, dtype=bool) if cut.heads is None else self._heads(cut.heads)
            hidden = torch.as_tensor(heads[:, None, None] & pairs)
            for layer in cut.layers:
                if layer < depth:
                    masks[layer] = masks[layer] | hidden if layer in masks else hidden
        return masks

    def _heads(self, heads: list[int]) -> Bool[np.ndarray, " head"]:
        return np.isin(np.arange(self._bridge.cfg.n_heads), heads)

    def _write(
        self, write: Write, rows: Rows, chosen: np.ndarray, waiting: set[Write], *call: Any
    ) -> Tensor:
        waiting.discard(write)
        site, value = self._writes[write], call[-1]
        each = site.rows(value, len(rows.ids))
        flat = each.flatten(1).clone()
        if flat.shape[1] != write.values.shape[1]:
            raise InterpError(
                f"{write.site} has {flat.shape[1]} values per token, and the intervention has "
                f"{write.values.shape[1]}."
            )
        old, new = flat[chosen], write.values[rows.owners[chosen]].to(flat.device)
        new = (old.float() + new if write.add else new).to(flat.dtype)
        if write.heads is not None:
            features = self._heads(write.heads).repeat(flat.shape[1] // self._bridge.cfg.n_heads)
            new = torch.where(torch.as_tensor(features, device=flat.device), new, old)
        flat[chosen] = new
        return site.restore(flat.reshape(each.shape), value)


def _at(chosen: Bool[np.ndarray, " shared"], positions: np.ndarray) -> np.ndarray:
    """Whether each position is a chosen one of the context's."""
    return np.append(chosen, False)[np.minimum(positions, len(chosen))]


def _hide(hidden: Tensor, _module: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """By the mask: on OPT, edits to the scores or the weights do nothing."""
    mask = kwargs.get("attention_mask")
    if mask is None or not mask.is_floating_point() or mask.shape[-2:] != hidden.shape[-2:]:
        raise InterpError("Attention cannot be blocked in this model: it takes no additive mask.")
    masked = torch.where(hidden.to(mask.device), torch.finfo(mask.dtype).min, mask)
    return args, {**kwargs, "attention_mask": masked}


def _verify(hidden: Tensor, _module: Any, _inputs: Any, pattern: Tensor) -> None:
    if (pattern * hidden.to(pattern.device)).any():
        raise InterpError("Attention cannot be blocked in this model: it ignores the mask.")
