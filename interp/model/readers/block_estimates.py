"""What blocking would do in each single head, to first order, from one backward pass.

A bias of zero is added to the attention scores. Let g be the metric's gradient with respect to one
row's bias on the blocked tokens, and m that row's attention on them. Blocking renormalises the
rest, so it moves the head's output by exactly 1 / (1 - m) times as far as a bias of -1 would start
to. The estimate is -g / (1 - m), summed over a query's rows.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.model.engine.backward import Gradients, Taps
from interp.model.engine.bridge import Bridge, device_of
from interp.model.engine.edits import MaskEdit
from interp.model.engine.hook_points import hook_point
from interp.model.engine.packing import Pack
from interp.model.engine.passes import Hook, Hooks, OnMask
from interp.model.readers.unit_means import refuse_non_finite
from interp.model.text.tokens import Tokens

# Where less attention than this is left, rounding would decide the estimate.
_LEAST_LEFT = 1e-4

ByLayer = dict[int, Tensor]


class BlockEstimates:
    """The masks' own layers and heads are ignored: every head gets an estimate for each."""

    reads_attention, reads_output = True, False

    def __init__(
        self, bridge: Bridge, tokens: Tokens, masks: Sequence[MaskEdit], layers: list[int]
    ) -> None:
        self._bridge, self._tokens, self._masks, self._layers = bridge, tokens, masks, layers
        self._device, self._shared = device_of(bridge), len(tokens.prefix)
        self._keys = self._floats(np.stack([mask.keys for mask in masks], axis=1))
        shape = (len(tokens.suffixes), len(layers), bridge.cfg.n_heads, len(masks))
        self._sums = self._keys.new_zeros(shape)
        self._passes: list[tuple[Pack, ByLayer, ByLayer]] = []
        self.unshared_from = np.full(len(tokens.suffixes), self._shared)

    def reset(self) -> None:
        self._passes = []
        self._sums.zero_()

    def __call__(self, pack: Pack) -> Hooks:
        if not pack.rows:
            return []
        biases: ByLayer = {}
        blocked: ByLayer = {}
        self._passes.append((pack, biases, blocked))
        hooks: list[tuple[torch.nn.Module, Hook | OnMask]] = []
        for layer in self._layers:
            pattern = hook_point(self._bridge, layer, ["attn.hook_pattern"], "attention")
            add_bias = OnMask(partial(self._add_bias, biases, layer))
            hooks.append((self._bridge.blocks[layer].attn, add_bias))
            hooks.append((pattern, partial(self._keep_blocked, blocked, layer)))
        return hooks

    def taps(self) -> list[Taps]:
        passes, self._passes = self._passes, []
        return [
            Taps([biases[layer] for layer in self._layers], partial(self._add, pack, blocked))
            for pack, biases, blocked in passes
        ]

    def estimates(self) -> Float[Tensor, "query layer head mask"]:
        refuse_non_finite(self._sums, self._layers, "gradients")
        return self._sums

    def _add_bias(self, biases: ByLayer, layer: int, mask: Tensor) -> Tensor:
        shape = (1, self._bridge.cfg.n_heads, *mask.shape[-2:])
        biases[layer] = mask.new_zeros(()).expand(shape).requires_grad_()
        return mask + biases[layer]

    def _keep_blocked(self, blocked: ByLayer, layer: int, pattern: Tensor) -> None:
        blocked[layer] = self._on_masks(pattern.detach())

    def _add(self, pack: Pack, blocked: ByLayer, gradients: Gradients) -> None:
        counts = self._rows_of_queries(pack)
        for index, (layer, gradient) in enumerate(zip(self._layers, gradients, strict=True)):
            if gradient is None:
                raise InterpError("This model ignores its attention mask, so it has no gradient.")
            by_row = -self._on_masks(gradient) / (1 - blocked[layer]).clamp(min=_LEAST_LEFT)
            self._sums[:, index] += einsum(
                counts, by_row, "query row mask, head row mask -> query head mask"
            )

    def _rows_of_queries(self, pack: Pack) -> Float[Tensor, "query row mask"]:
        """1 where a row is a query's own, and one whose attention that mask blocks."""
        is_own = np.arange(len(self._sums))[:, None] == pack.owners
        in_answer = pack.positions > self._tokens.last_positions[pack.owners]
        is_source = [np.where(in_answer, mask.answer, mask.query) for mask in self._masks]
        return self._floats(is_own[:, :, None] & np.stack(is_source, axis=1))

    def _on_masks(self, by_key: Float[Tensor, "1 head row key"]) -> Float[Tensor, "head row mask"]:
        return by_key[0, :, :, : self._shared].float().to(self._device) @ self._keys

    def _floats(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)
