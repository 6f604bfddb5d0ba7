"""From the activations at few-shot prompts' last tokens to a vector for each layer."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.model.head_outputs import summed_outputs
from interp.model.runner import Runner

Head = tuple[int, int]
"""A layer, and a head in it."""
Means = Float[Tensor, "layer ..."]
"""A site's mean activations, on the CPU."""
Vectors = Float[Tensor, "layer d_model"]


def mean_over(runner: Runner, site: str, layers: list[int]) -> Means:
    """Over all of the runner's episodes, which count equally."""

    def compute() -> np.ndarray:
        captures = runner.capture([site], layers, "last", label="Reading vectors")
        means = [read[site].float().mean(dim=0) for read in captures]
        return torch.stack(means).mean(dim=0).cpu().numpy()

    return torch.tensor(runner.pieces.keep(compute))


@dataclass(frozen=True)
class HeadSum:
    """Turns the means of `z` into the sum of some heads' outputs, the same for every layer."""

    runner: Runner
    layers: list[int]
    heads: list[Head]
    dtype: torch.dtype

    def __call__(self, z: Means) -> Vectors:
        kept = {layer: torch.zeros_like(z[0]) for layer, _ in self.heads}
        for layer, head in self.heads:
            kept[layer][head] = z[self.layers.index(layer), head]
        return summed_outputs(self.runner, kept, self.dtype).expand(len(self.layers), -1)
