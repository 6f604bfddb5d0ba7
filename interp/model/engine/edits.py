"""Interventions as they act on the rows of a forward pass, in either layout."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.errors import InterpError
from interp.model.engine.bridge import Bridge
from interp.model.engine.hook_points import Site, hook_point
from interp.model.engine.packing import Pack, Step
from interp.model.text.tokens import Tokens

Rows = Pack | Step


@dataclass(frozen=True, eq=False)
class MaskEdit:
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
class ActivationEdit:
    """Values that replace a site's, or are added to it, at one token of each query."""

    site: str
    layer: int
    values: Float[Tensor, "query feature"]
    add: bool = False
    heads: list[int] | None = None
    steps: Int[np.ndarray, " query"] | int = 0
    """How many tokens after the prompt's last."""

    def only(self, queries: Bool[np.ndarray, " query"]) -> "ActivationEdit":
        # No token that a query owns comes before its last prompt token.
        return replace(self, steps=np.where(queries, self.steps, -1))


class Edit:
    """Mask edits and activation edits for one episode's tokens."""

    def __init__(
        self, bridge: Bridge, tokens: Tokens, changes: Sequence[MaskEdit | ActivationEdit]
    ) -> None:
        self._bridge, self._shared = bridge, len(tokens.prefix)
        self._last_positions = np.array([self._shared + len(ids) - 1 for ids in tokens.suffixes])
        self._masks = [change for change in changes if isinstance(change, MaskEdit)]
        self._sites = {
            change: Site(bridge, change.site, change.layer)
            for change in changes
            if isinstance(change, ActivationEdit)
        }
        layers = [change.layer for change in self._sites]
        layers += [layer for mask in self._masks for layer in mask.layers]
        self.first_layer = min(layers, default=len(bridge.blocks))
        self.in_attention = any(site.is_hook for site in self._sites.values())
        self.has_idle_mask = not all(mask.keys.any() for mask in self._masks)
        self.changes_context = any(mask.context.any() for mask in self._masks)

    def touched(self, rows: Rows) -> Bool[np.ndarray, " row"]:
        """The rows that it changes directly."""
        touched = np.zeros(len(rows.ids), dtype=bool)
        for mask in self._masks:
            touched |= self._masked_rows(mask, rows)
        for change in self._sites:
            touched |= self._edited_rows(change, rows)
        return touched

    @contextmanager
    def applied(self, rows: Rows, depth: int, verify: bool = False) -> Iterator[None]:
        """For one pass through `depth` layers. `verify` reads the weights, to see them blocked."""
        pending: set[ActivationEdit] = set()

        def hook(
            change: ActivationEdit, chosen: np.ndarray, _point: Any, _inputs: Any, value: Any
        ) -> Tensor:
            pending.discard(change)
            return self._edited_value(change, rows, chosen, value)

        with ExitStack() as stack:
            for layer, hidden in self._hidden(rows, depth).items():
                attention = self._bridge.blocks[layer].attn
                hide = partial(_hide, hidden)
                stack.enter_context(attention.register_forward_pre_hook(hide, with_kwargs=True))
                if verify:
                    point = hook_point(self._bridge, layer, ["attn.hook_pattern"], "attention")
                    stack.enter_context(point.register_forward_hook(partial(_verify, hidden)))
            for change, site in self._sites.items():
                chosen = np.flatnonzero(self._edited_rows(change, rows))
                if change.layer < depth and len(chosen):
                    pending.add(change)
                    edit_value = partial(hook, change, chosen)
                    stack.enter_context(site.point.register_forward_hook(edit_value))
            yield
        if pending:
            missed = pending.pop()
            raise InterpError(
                f"This model never ran its {missed.site} hook in layer {missed.layer}."
            )

    def _masked_rows(self, mask: MaskEdit, rows: Rows) -> Bool[np.ndarray, " row"]:
        in_context = rows.positions < self._shared
        in_answer = (rows.owners >= 0) & (rows.positions > self._last_positions[rows.owners])
        after_context = np.where(in_answer, mask.answer, mask.query)
        return np.where(in_context, _at(mask.context, rows.positions), after_context)

    def _edited_rows(self, change: ActivationEdit, rows: Rows) -> Bool[np.ndarray, " row"]:
        position_by_query = self._last_positions + change.steps
        return (rows.owners >= 0) & (rows.positions == position_by_query[rows.owners])

    def _hidden(self, rows: Rows, depth: int) -> dict[int, Bool[Tensor, "_head row key"]]:
        """For each layer that has any, the attention to block."""
        by_layer: dict[int, Tensor] = {}
        for mask in self._masks:
            pairs = self._masked_rows(mask, rows)[:, None] & _at(mask.keys, rows.key_positions)
            if not pairs.any():
                continue
            heads = np.ones(1, dtype=bool) if mask.heads is None else self._heads(mask.heads)
            hidden = torch.as_tensor(heads[:, None, None] & pairs)
            for layer in mask.layers:
                if layer < depth:
                    by_layer[layer] = by_layer[layer] | hidden if layer in by_layer else hidden
        return by_layer

    def _heads(self, heads: list[int]) -> Bool[np.ndarray, " head"]:
        return np.isin(np.arange(self._bridge.cfg.n_heads), heads)

    def _edited_value(
        self, change: ActivationEdit, rows: Rows, chosen: np.ndarray, value: Tensor
    ) -> Tensor:
        site = self._sites[change]
        by_row = site.rows(value, len(rows.ids))
        flat = by_row.flatten(1).clone()
        width = flat.shape[1]
        if width != change.values.shape[1]:
            raise InterpError(
                f"{change.site} has {width} values per token, and the intervention has "
                f"{change.values.shape[1]}."
            )
        old, new = flat[chosen], change.values[rows.owners[chosen]].to(flat.device)
        if change.add:
            new = old.float() + new
        new = new.to(flat.dtype)
        if change.heads is not None:
            features = self._heads(change.heads).repeat(width // self._bridge.cfg.n_heads)
            new = torch.where(torch.as_tensor(features, device=flat.device), new, old)
        flat[chosen] = new
        return site.restore(flat.reshape(by_row.shape), value)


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
