"""Estimating many knockouts at once, for the experiments that screen heads."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from interp.model.interventions import Block
from interp.model.readers.block_estimates import BlockEstimates
from interp.model.runner import Runner


def block_estimates(
    runner: Runner, blocks: Sequence[Block], layers: list[int]
) -> Float[np.ndarray, "query layer head block"]:
    """The change in each answer's log-probability if each block acted in one head alone.

    Args:
        runner: Of one episode, and best holding its context.
        blocks: Of examples in the context.
        layers: Those to estimate in.
    """
    (tokens,) = runner.tokens
    reader = BlockEstimates(runner.bridge, tokens, runner.masks(blocks), layers)
    runner.backward(reader)
    return reader.estimates().cpu().double().numpy()
