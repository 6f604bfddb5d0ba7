"""Frozen linear layers by the engine's faster CPU kernel, which has no gradient of its own."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeGuard

import torch
from jaxtyping import Float
from torch import Tensor, nn

from interp.model.engine.kernels import linear, swapped


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Float[Tensor, "*row input"], layer: nn.Linear, transposed: dict[Any, Tensor]
    ) -> Float[Tensor, "*row output"]:
        ctx.layer, ctx.transposed = layer, transposed
        return linear(x.contiguous(), layer.weight, layer.bias)

    @staticmethod
    def backward(
        ctx: Any, gradient: Float[Tensor, "*row output"]
    ) -> tuple[Float[Tensor, "*row input"], None, None]:
        # The kernel is only fast on dense weights, so training holds a second copy of them.
        if ctx.layer not in ctx.transposed:
            ctx.transposed[ctx.layer] = ctx.layer.weight.T.contiguous()
        return linear(gradient.contiguous(), ctx.transposed[ctx.layer], None), None, None


def fast_frozen_layers(model: nn.Module) -> AbstractContextManager[None]:
    """While it is open, the model's frozen float32 linear layers on the CPU use the kernel."""
    transposed: dict[Any, Tensor] = {}

    def forward(layer: nn.Linear, x: Float[Tensor, "*row input"]) -> Float[Tensor, "*row output"]:
        return _Frozen.apply(x, layer, transposed)

    layers = [layer for layer in model.modules() if _suits_kernel(layer)]
    return swapped({layer: partial(forward, layer) for layer in layers})


def _suits_kernel(layer: nn.Module) -> TypeGuard[nn.Linear]:
    return (
        type(layer) is nn.Linear
        and layer.weight.is_cpu
        and layer.weight.dtype == torch.float32
        and not any(parameter.requires_grad for parameter in layer.parameters())
    )
