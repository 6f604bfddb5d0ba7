"""CKA between the layers of `layer-sim` runs, on the queries that they share."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.experiments.layer_sim.cka import centred_grams, linear_cka
from interp.runs.data import RunData

# With fewer, any two layers come out alike.
_LEAST_QUERIES = 4


def alignments(runs: Mapping[str, RunData], warn: Callable[[str], None]) -> Iterator[pd.DataFrame]:
    """The CKA between runs, after their first contexts: they store no others.

    Args:
        runs: The runs by their labels.
        warn: Is told of each pair that shares too few queries.

    Yields:
        For each other pair of runs, a table with a row per pair of layers.
    """
    for (name, run), (other_name, other) in combinations(runs.items(), 2):
        places, other_places = _places(run), _places(other)
        shared = [query for query in places if query in other_places]
        distinct = len({text for text, _ in shared})
        if distinct < _LEAST_QUERIES:
            warn(
                f"There is no CKA between {name} and {other_name}: it needs the same queries, and "
                f"they share {distinct}."
            )
            continue
        cka, shuffled = linear_cka(
            _grams(run, [places[query] for query in shared]),
            _grams(other, [other_places[query] for query in shared]),
        )
        layer, other_layer = np.meshgrid(
            run.arrays["layers"], other.arrays["layers"], indexing="ij"
        )
        yield pd.DataFrame(
            {
                "run": name,
                "other_run": other_name,
                "layer": layer.ravel(),
                "other_layer": other_layer.ravel(),
                "depth": (layer.ravel() + 1) / run.model["n_layers"],
                "other_depth": (other_layer.ravel() + 1) / other.model["n_layers"],
                "cka": cka.ravel(),
                "shuffled": shuffled.ravel(),
                "queries": len(shared),
                "same_context": run.episodes[0].context == other.episodes[0].context,
            }
        )


def _places(run: RunData) -> dict[tuple[str, int], int]:
    """Each query's row, by its text and by how often that text came before."""
    seen: Counter[str] = Counter()
    places = {}
    for row, query in enumerate(run.episodes[0].queries):
        places[query.text, seen[query.text]] = row
        seen[query.text] += 1
    return places


def _grams(run: RunData, rows: list[int]) -> Float[np.ndarray, "layer query query"]:
    cosines = run.arrays["similarity"][:, rows][:, :, rows]
    return centred_grams(cosines, run.arrays["norms"][:, rows])
