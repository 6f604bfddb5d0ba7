"""One context's pairs of runs, and copying from the source of each to its target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from torch import Tensor

from interp.model.bench import Bench
from interp.model.engine.edits import Write
from interp.model.engine.replay import Ask, Replay, Told


@dataclass(frozen=True)
class Pair:
    direction: str
    source: int
    target: int
    """The queries' numbers, each in its own episode."""
    source_answer: str
    target_answer: str
    given: tuple[int, ...]
    """The tokens that both answers begin with."""
    options: tuple[int, int]
    """The source's next token, and the target's."""


def _paired(
    direction: str, queries: tuple[int, int], texts: Sequence[str], ids: Sequence[list[int]]
) -> Iterator[Pair]:
    """The pair, if its answers differ."""
    at = next((n for n, (a, b) in enumerate(zip(*ids, strict=False)) if a != b), None)
    if at is not None and texts[0] != texts[1]:
        options = ids[0][at], ids[1][at]
        yield Pair(direction, *queries, texts[0], texts[1], tuple(ids[0][:at]), options)


def between_queries(bench: Bench, kinds: Sequence[tuple[str, str]]) -> Iterator[Pair]:
    """The nth query of one kind with the nth of another, by their right answers."""
    queries, drafts = bench.episode.queries, [each.drafts["answer"] for each in bench.replies()]
    for both in kinds:
        numbers = ([n for n, query in enumerate(queries) if query.kind == kind] for kind in both)
        for two in zip(*numbers, strict=True):
            texts, ids = [str(queries[n].answer) for n in two], [drafts[n].ids for n in two]
            yield from _paired(" → ".join(both), two, texts, ids)


def between_contexts(source: Bench, target: Bench, direction: str) -> Iterator[Pair]:
    """Each query with itself, by what the model answers in the two contexts."""
    runs = source.decode(), target.decode()
    for n in range(len(source.episode.queries)):
        texts = [rows[n]["output"] for rows, _ in runs]
        yield from _paired(direction, (n, n), texts, [ids[n] for _, ids in runs])


class Pairs:
    """Holds the sources' activations and nothing of the contexts, so that it is small."""

    def __init__(
        self, pairs: list[Pair], source: Bench, sites: list[str], layers: list[int], twice: bool
    ) -> None:
        """`twice` also copies at the token that predicts the first difference."""
        self.pairs, self._layers, self._twice = pairs, layers, twice
        replay = self._replay(source.select([pair.source for pair in pairs]))
        self._values = self._capture(replay, sites)
        self._source = self._leaning(replay.ask())

    def against(self, bench: Bench) -> "Targets":
        own = bench.select([pair.target for pair in self.pairs])
        return Targets(self, own, self._replay(own))

    def copies(self, site: str, layer: int, head: int | None = None) -> list[Write]:
        count, heads = len(self.pairs), None if head is None else [head]
        values = self._values[site][:, self._layers.index(layer)]
        writes = [Write(site, layer, values[count:], heads=heads)]
        if self._twice:
            steps = np.array([len(pair.given) for pair in self.pairs])
            writes.append(Write(site, layer, values[:count], heads=heads, steps=steps))
        return writes

    def _replay(self, bench: Bench) -> Replay:
        """Each pair's first difference, then each one's last prompt token."""
        asks = [Ask(n, pair.given, pair.options) for n, pair in enumerate(self.pairs)]
        return bench.replay(asks + [Ask(n, ()) for n in range(len(asks))])

    def _capture(self, replay: Replay, sites: list[str]) -> dict[str, Tensor]:
        found = replay.capture(sites, self._layers)
        return {site: values.flatten(2).float().cpu() for site, values in found.items()}

    def _leaning(self, told: list[Told]) -> list[float]:
        """The logit of the source's token less that of the target's."""
        return [each.log_probs[0] - each.log_probs[1] for each in told[: len(self.pairs)]]


@dataclass(frozen=True)
class Targets:
    """The pairs' target runs, on their context."""

    own: Pairs
    bench: Bench
    replay: Replay

    def gaps(self, site: str) -> Float[Tensor, "pair layer feature"]:
        """The source's activations less the target's, at the last prompt token."""
        own = self.own
        return (own._values[site] - own._capture(self.replay, [site])[site])[len(own.pairs) :]

    def measure(self, writes: Sequence[Write]) -> Iterator[dict[str, Any]]:
        """A row per pair: how far each run leans to the source's answer."""
        own = self.own
        before = own._leaning(self.replay.ask())
        after = own._leaning(self.replay.ask(self.bench.edit(*writes)))
        for pair, source, target, changed in zip(
            own.pairs, own._source, before, after, strict=True
        ):
            yield {
                "direction": pair.direction,
                "source_query_id": pair.source,
                "query_id": pair.target,
                "source": source,
                "target": target,
                "changed": changed,
            }

    def outputs(self, site: str, layers: dict[str, int]) -> Iterator[dict[str, Any]]:
        """A row per pair: the target's output, before and after its direction's layer is copied."""
        pairs, writes = self.own.pairs, []
        for direction, layer in layers.items():
            chosen = np.array([pair.direction == direction for pair in pairs])
            writes += [each.only(chosen) for each in self.own.copies(site, layer)]
        before, after = (self.bench.decode(edit)[0] for edit in (None, self.bench.edit(*writes)))
        for pair, old, new in zip(pairs, before, after, strict=True):
            yield {
                "direction": pair.direction,
                "layer": layers[pair.direction],
                "query_id": pair.target,
                "query": old["query"],
                "source_answer": pair.source_answer,
                "target_answer": pair.target_answer,
                "shared_tokens": len(pair.given),
                "before": old["output"],
                "after": new["output"],
                "class_before": old["class"],
                "class_after": new["class"],
            }
