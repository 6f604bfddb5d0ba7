"""The logit lens on candidate answers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax

from interp.model.bench import Bench
from interp.model.engine.replay import Ask


def lens(bench: Bench, layers: list[int]) -> Iterator[dict[str, Any]]:
    """A row per query, layer and candidate, with its share. A query's shares sum to 1.

    Candidates often begin alike, and differ in length. So each is judged only at the tokens where
    it parts from others, by a softmax over the tokens that they go on with.
    """
    candidates = [_distinct(reply.drafts) for reply in bench.replies(every_candidate=True)]
    asks = []
    for query, own in enumerate(candidates):
        following: dict[tuple[int, ...], dict[int, None]] = {}
        for ids in own:
            for at, token in enumerate(ids):
                following.setdefault(ids[:at], {})[token] = None
        asks += [Ask(query, given, tuple(o)) for given, o in following.items() if len(o) > 1]
    for layer, told in zip(layers, bench.replay(asks).lens(layers), strict=True):
        chances = {
            (ask.query, *ask.given, token): chance
            for ask, each in zip(asks, told, strict=True)
            for token, chance in zip(ask.options, softmax(each.log_probs), strict=True)
        }
        for query, own in enumerate(candidates):
            for ids, name in own.items() if len(own) > 1 else ():
                steps = [chances.get((query, *ids[: at + 1]), 1.0) for at in range(len(ids))]
                yield {
                    "query_id": query,
                    "layer": layer,
                    "candidate": name,
                    "share": np.prod(steps),
                }


def _distinct(drafts: dict[str, Any]) -> dict[tuple[int, ...], str]:
    """Each sequence of tokens under the name of its first class. `answer` is the last resort."""
    names: dict[tuple[int, ...], str] = {}
    for name in sorted(drafts, key=lambda name: name == "answer"):
        names.setdefault(tuple(drafts[name].ids), name)
    return names
