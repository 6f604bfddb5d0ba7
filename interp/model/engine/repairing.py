"""A `Repair` as edits, and whether it was made for this model."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.model.engine.bridge import Bridge
from interp.model.engine.edits import ActivationEdit
from interp.model.interventions import Repair
from interp.model.text.selection import Selection

_PER_TENSOR = 16


def weights_sample(bridge: Bridge) -> Float[np.ndarray, " value"]:
    """Each tensor's norm and some of its values. Unlike a hash, they survive a change of dtype."""
    samples = []
    for weight in bridge.original_model.parameters():
        flat = weight.detach().flatten()
        step = max(1, len(flat) // _PER_TENSOR - 1)
        samples += [flat.float().norm()[None].cpu(), flat[::step][:_PER_TENSOR].float().cpu()]
    return torch.cat(samples).numpy()


def check_made_for(repair: Repair, sample: Float[np.ndarray, " value"]) -> None:
    """Refuse a model whose weights differ by more than rounding to bfloat16 would make them."""
    theirs = np.asarray(repair.weights)
    if theirs.shape != sample.shape or not np.allclose(theirs, sample, rtol=2**-7, atol=1e-6):
        raise InterpError(f"This repair was made for {repair.model}, which has other weights.")


def repair_edits(repair: Repair, selection: Selection) -> Iterator[ActivationEdit]:
    """Scores are linear in q, so scaling a head's q sharpens its attention."""
    for site, given in (("q", repair.sharpness), ("z", repair.gain)):
        for layer, factors in zip(repair.layers, torch.as_tensor(given), strict=True):
            if factors.requires_grad or (factors != 1).any():
                yield ActivationEdit(site, layer, selection, partial(_scaled, factors))


def _scaled(
    factors: Float[Tensor, " head"], old: Float[Tensor, "token head d_head"], _units: np.ndarray
) -> Float[Tensor, "token head d_head"]:
    return old.float() * factors.to(old.device, torch.float32)[:, None]
