"""The logit lens: what a model would predict from a residual, if it were the last layer's."""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.model.engine.bridge import Bridge
from interp.model.engine.calling import forward
from interp.model.engine.hook_points import Site
from interp.model.engine.kernels import Forwards, swapped
from interp.model.engine.memory import explained
from interp.model.engine.passes import hooked

# More would make each tensor of logits so large that the system maps its memory anew.
_ROWS = 128


def lens_logits(
    bridge: Bridge, residuals: Float[Tensor, "row d_model"], linears: Forwards
) -> Iterator[Float[Tensor, "_some_rows vocabulary"]]:
    """The logits of all the rows, some at a time.

    The residuals take the place of a single token's at the end of the model's own forward pass,
    which knows its final norm, and any scale or cap on the logits.
    """
    last_block = Site(bridge, "resid_post", len(bridge.blocks) - 1).point
    any_token = np.zeros(1, dtype=np.int64)

    @torch.no_grad()
    def logits_of(rows: Tensor) -> Tensor:
        replaced = hooked([(last_block, lambda own: rows[None].to(own))])
        with explained(), swapped(linears), replaced:
            return forward(bridge, any_token, use_cache=False).reshape(len(rows), -1).float()

    return map(logits_of, residuals.split(_ROWS))
