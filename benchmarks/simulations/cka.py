"""`compare`'s CKA, between two runs whose activations share the queries' kinds."""

from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float
from simulation import Simulation, Trial

from interp.experiments.layer_sim.alignment import with_cka
from interp.experiments.layer_sim.cka import centred_grams
from interp.experiments.layer_sim.comparison import finding

WIDTH = 32
CLAIM = "the runs share more than the kinds"
LAYERS = pd.DataFrame({"layer": [0], "depth": [1.0], "other_layer": [0], "other_depth": [1.0]})


def grams(x: Float[np.ndarray, "query feature"]) -> Float[np.ndarray, "1 query query"]:
    norms = np.linalg.norm(x, axis=1)
    return centred_grams((x @ x.T / np.outer(norms, norms))[None], norms[None])


def trial(rng: np.random.Generator, queries: int, shared: float) -> Trial:
    """`queries` is the option: as many composite queries, and half as many of each simple kind."""
    kinds = np.repeat([0, 1, 2], [queries, queries // 2, queries // 2])
    shape = (len(kinds), WIDTH)
    words = shared * rng.normal(size=shape)
    sides = []
    for _ in range(2):
        # The kinds differ in their spread too, and a few queries lie far out.
        spread = (1 + kinds / 2) * rng.lognormal(0, 0.5, len(kinds))
        noise = spread[:, None] * rng.normal(size=shape)
        sides.append(grams(3 * rng.normal(size=(3, WIDTH))[kinds] + words + noise))
    table = with_cka(LAYERS, sides[0], sides[1], kinds)
    said = {CLAIM: CLAIM in finding(table.assign(run="a", other_run="b", same_context=True))}
    return Trial(detected=said) if shared else Trial(claimed=said)


KINDS_ONLY = "only the kinds are shared; skew"
SIMULATIONS = [
    Simulation("cka", KINDS_ONLY, "200 queries", True, partial(trial, queries=100, shared=0)),
    Simulation("cka", KINDS_ONLY, "8 queries", False, partial(trial, queries=4, shared=0)),
    Simulation(
        "cka",
        "words are shared too",
        "200 queries",
        True,
        partial(trial, queries=100, shared=1),
        100,
    ),
]
