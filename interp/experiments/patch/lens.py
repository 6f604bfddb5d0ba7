"""The logit lens on candidate answers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax

from interp.model.engine.replay import Continuation
from interp.model.runner import Runner
from interp.model.text.candidates import Draft

Names = dict[tuple[int, ...], str]
"""The name of each of a query's candidates, by its tokens."""


def lens(runner: Runner, layers: list[int]) -> Iterator[dict[str, Any]]:
    """A row per query, layer and candidate, with its share. A query's shares sum to 1.

    Candidates often begin alike, and differ in length. So each is judged only at the tokens where
    it parts from others, by a softmax over the tokens that they go on with.
    """
    (of_queries,) = runner.candidates(every_candidate=True)
    names_by_query = [_distinct(candidates.drafts) for candidates in of_queries]
    forks = [fork for query, names in enumerate(names_by_query) for fork in _forks(query, names)]
    for layer, predictions in zip(layers, runner.replay(forks).lens(layers), strict=True):
        branch_shares = {}
        for fork, prediction in zip(forks, predictions, strict=True):
            for token, share in zip(fork.options, softmax(prediction.log_probs), strict=True):
                branch_shares[fork.query, (*fork.given, token)] = share
        for query, names in enumerate(names_by_query):
            if len(names) < 2:
                continue
            for ids, name in names.items():
                steps = [branch_shares.get((query, ids[: n + 1]), 1.0) for n in range(len(ids))]
                share = np.prod(steps)
                yield {"query_id": query, "layer": layer, "candidate": name, "share": share}


def _forks(query: int, names: Names) -> Iterator[Continuation]:
    """The places where a query's candidates part."""
    following: dict[tuple[int, ...], list[int]] = {}
    for ids in names:
        for length, token in enumerate(ids):
            options = following.setdefault(ids[:length], [])
            if token not in options:
                options.append(token)
    for given, options in following.items():
        if len(options) > 1:
            yield Continuation(query, given, tuple(options))


def _distinct(drafts: dict[str, Draft]) -> Names:
    """Each sequence of tokens under the name of its first class. `answer` is the last resort."""
    names: Names = {}
    for name in sorted(drafts, key=lambda name: name == "answer"):
        names.setdefault(tuple(drafts[name].ids), name)
    return names
