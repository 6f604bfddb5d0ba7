"""`layer-sim`: how alike the activations of simple and composite queries are, in every layer."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.dataset import limits
from interp.dataset.catalogue import read_files, sample_episodes
from interp.dataset.files.own_prompts import check_comparable
from interp.dataset.labels import ALL_KINDS
from interp.errors import InterpError
from interp.experiments.layer_sim.analysis import (
    Similarity,
    contrasts,
    length_contrasts,
    similarity,
)
from interp.experiments.layer_sim.settings import LayerSimSettings
from interp.experiments.setup import Setup
from interp.outcome import Outcome
from interp.progress import progress
from interp.result import Result
from interp.settings.base import takes
from interp.settings.model import DEFAULT_MODEL
from interp.stats import over_contexts

# Rounding errors add up over the layers to a few times the dtype's own step.
_ROUNDING_MARGIN = 20


@takes(LayerSimSettings)
def layer_sim(model: Any = DEFAULT_MODEL, **options: Any) -> Result:
    """Compare every query's activations with every other's, layer by layer.

    `model` comes from `interp.load`, or is anything that `interp.load` takes.
    """
    settings = read_files(LayerSimSettings.of(**options))
    return Result(run(model, settings).data)


def run(model: Any, settings: LayerSimSettings) -> Outcome:
    episodes = sample_episodes(settings)
    if settings.prompts is not None:
        check_comparable(episodes, "layer-sim", 2)
    elif min(Counter(episodes[0].kinds).values()) < 2:
        raise InterpError("Similarity within a kind needs two queries of it: ask for more queries.")
    setup = Setup(model, settings, episodes)
    most = max(len(episode.queries) for episode in episodes)
    if len(setup.layers) * most**2 > limits.COSINES:
        raise InterpError(
            f"{most:,} queries in {len(setup.layers)} layers are past the limit of "
            f"{limits.COSINES:,} cosines. Ask for fewer queries or layers."
        )
    rows: list[pd.DataFrame] = []
    spreads, arrays = [], {}
    for context in progress(range(len(episodes)), label="Contexts", unit="context"):
        found = similarity(setup.capture(context, [settings.site])[settings.site])
        rows += _means(found, setup, context)
        spreads.append(found.spread)
        if context == 0:
            arrays = {
                "similarity": found.raw,
                "similarity_centred": found.centred,
                "norms": found.norms,
            }
    _warn_of_rounding(setup, np.min(spreads, axis=0))
    per_context = pd.concat(rows, ignore_index=True)
    values = ["within", "between", "gap", *["length_gap"] * setup.own]
    means = over_contexts(per_context, ["kinds", "measure", "layer"], values)
    overall = means["kinds"] == ALL_KINDS
    tables = {
        "summary": means[overall].drop(columns="kinds").reset_index(drop=True),
        "pairs": means[~overall].reset_index(drop=True),
        "per_context": per_context,
    }
    return setup.finish("layer-sim", tables, arrays)


def _means(found: Similarity, setup: Setup, context: int) -> Iterator[pd.DataFrame]:
    kinds, lengths = setup.episodes[context].kinds, setup.tokens[context].query_lengths
    # Pairs are named in the first context's order, whatever order the others have.
    order = list(dict.fromkeys(setup.episodes[0].kinds))
    for measure, matrices in (("raw", found.raw), ("centred", found.centred)):
        by_length = length_contrasts(matrices, kinds, lengths, order) if setup.own else {}
        for name, (within, between) in contrasts(matrices, kinds, order).items():
            yield pd.DataFrame(
                {"context_id": context, "kinds": name, "measure": measure, "layer": setup.layers}
                | {"within": within, "between": between, "gap": within - between}
                | ({"length_gap": np.subtract(*by_length[name])} if by_length else {})
            )


def _warn_of_rounding(setup: Setup, spread: Float[np.ndarray, " layer"]) -> None:
    trusted = spread > _ROUNDING_MARGIN * setup.rounding
    if layers := [str(layer) for layer, ok in zip(setup.layers, trusted, strict=True) if not ok]:
        setup.warn(
            f"In layers {', '.join(layers)}, queries differ by little more than the rounding of "
            f"{setup.model.dtype}, so centred cosines there may be noise or undefined. "
            "Half precision is the usual cause: compare with dtype float32."
        )
