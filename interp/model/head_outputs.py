"""What some heads write to the residual stream."""

from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor

from interp.model.engine.bridge import device_of
from interp.model.runner import Runner


@torch.no_grad()
def summed_outputs(
    runner: Runner, z_by_layer: Mapping[int, Float[Tensor, "head d_head"]], dtype: torch.dtype
) -> Float[Tensor, " d_model"]:
    """Each layer's `z` through its W_O, without the bias, summed on the CPU.

    The projection itself is run, since its weights may be transposed, adapted or on another device.
    """
    outputs = []
    for layer, z in z_by_layer.items():
        with_zero = torch.stack([z.flatten(), torch.zeros_like(z).flatten()])
        projection = runner.bridge.blocks[layer].attn.o
        given = with_zero.to(device_of(runner.bridge), dtype)
        output, bias = projection(given[None])[0].float().cpu()
        outputs.append(output - bias)
    return torch.stack(outputs).sum(dim=0)
