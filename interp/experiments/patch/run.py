"""`patch`: which activations carry the difference between two runs."""

from collections.abc import Iterable
from itertools import permutations
from typing import Any

import pandas as pd

from interp.dataset.catalogue import definition, read_files
from interp.dataset.episode import Episode
from interp.dataset.files.own_prompts import own_episodes
from interp.dataset.tasks.definition import COMPOSITE
from interp.dataset.variants import asking, on_same_words, only_kinds, twin_kinds, without
from interp.errors import InterpError
from interp.experiments.benches import Benches
from interp.experiments.patch.analysis import lens_shares, recovered
from interp.experiments.patch.lens import lens
from interp.experiments.patch.pairs import Pairs, between_contexts, between_queries
from interp.experiments.patch.settings import PatchSettings
from interp.experiments.patch.steering import Steering, read_probes
from interp.experiments.setup import Setup
from interp.model.bench import Bench
from interp.model.engine.resolving import chosen_spans
from interp.model.interventions import Block
from interp.outcome import Outcome
from interp.progress import progress
from interp.result import Result
from interp.runs.data import ALL
from interp.settings.base import takes
from interp.settings.model import DEFAULT_MODEL

Row = dict[str, Any]


@takes(PatchSettings)
def patch(model: Any = DEFAULT_MODEL, **options: Any) -> Result:
    """Copy activations between paired runs, steer with their difference, and apply a logit lens.

    `model` comes from `interp.load`, or is anything that `interp.load` takes.
    """
    settings = read_files(PatchSettings.of(**options))
    return Result(run(model, settings).data)


def run(model: Any, settings: PatchSettings) -> Outcome:
    episodes = _with_twins(settings) if settings.pair == "query" else _with_shorter(settings)
    setup = Setup(model, settings, episodes)
    setup.check_answers(every_candidate=settings.lens)
    study = _Study(setup, settings)
    study.copy_layers()
    layers = recovered(pd.DataFrame(study.results))
    for row in layers.drop_duplicates("direction").itertuples():
        if row.gap <= 0 or row.gap_low <= 0:
            setup.warn(
                f"In {row.direction}, the source does not clearly favour its answer more than the "
                f"target does (by {row.gap:.2f} logits), so a share of that gap means little."
            )
    study.look_closer(layers)
    results = pd.DataFrame(study.results)
    tables = {"summary": recovered(results), "outputs": pd.DataFrame(study.outputs)}
    if study.lens:
        each = pd.DataFrame(study.lens)
        tables |= {"lens": lens_shares(each), "lens_queries": each}
    return setup.finish("patch", tables | {"results": results}, {})


def _with_twins(settings: PatchSettings) -> list[Episode]:
    if settings.prompts is not None:
        kinds = settings.kinds or ()
        episodes = only_kinds(own_episodes(settings, paired=kinds), kinds)
    else:
        task = definition(settings.task)
        if len(chosen := settings.kinds or twin_kinds(task)) < 2:
            raise InterpError(
                f"{task.name} asks no simple query on a composite's words. Use pair=context."
            )
        episodes = [on_same_words(task, settings, chosen, n) for n in range(settings.contexts)]
    if any(query.chain for episode in episodes for query in episode.queries):
        raise InterpError(
            "With a chain of thought, two kinds' outputs differ before their answers do. Use "
            "pair=context, or another style."
        )
    return episodes


def _with_shorter(settings: PatchSettings) -> list[Episode]:
    """The targets, then their sources."""
    block = Block(settings.kinds or "simple")
    targets = asking(settings, settings.query_kind, range(settings.contexts))
    return targets + [without(each, chosen_spans(block, each)) for each in targets]


class _Study:
    def __init__(self, setup: Setup, settings: PatchSettings) -> None:
        self._setup, self._settings, self._benches = setup, settings, Benches(setup)
        spans = read_probes(settings, setup.model, setup.layers)
        self._steering = Steering(settings, setup.layers, spans) if settings.steer else None
        self._head_layers = settings.head_layers if settings.has_heads else 0
        self._pairs: dict[int, Pairs] = {}
        self.results: list[Row] = []
        self.outputs: list[Row] = []
        self.lens: list[Row] = []

    def copy_layers(self) -> None:
        settings, layers = self._settings, self._setup.layers
        count = len(self._setup.episodes) // (1 if settings.pair == "query" else 2)
        for context in progress(range(count), label="Layers", unit="context"):
            bench = self._benches[context]
            if (pairs := self._pair(context, bench, count)) is None:
                continue
            self._pairs[context], targets = pairs, pairs.against(bench)
            if self._steering:
                directions = [pair.direction for pair in pairs.pairs]
                self._steering.add(context, directions, targets.gaps(settings.site))
            for layer in layers:
                self._add(
                    context, "patch", layer, targets.measure(pairs.copies(settings.site, layer))
                )
        if not self._pairs:
            raise InterpError(
                "The two answers of every pair are the same: nothing can be recovered."
            )

    def look_closer(self, layers: pd.DataFrame) -> None:
        """Heads, directions and outputs, which each need the layers' results of all contexts."""
        best = layers.loc[layers["recovered"].fillna(0).groupby(layers["direction"]).idxmax()]
        sizes = layers["recovered"].abs().groupby(layers["layer"]).max()
        strongest = sorted(sizes.nlargest(self._head_layers).index.tolist())
        if self._steering and not self._steering.holds_out:
            self._setup.warn("With one context, a direction is tested on the pairs that gave it.")
        for context in progress(list(self._pairs), label="Heads and directions", unit="context"):
            pairs = self._pairs[context]
            targets = pairs.against(self._benches[context])
            for layer in strongest:
                for head in range(self._setup.model._architecture.n_heads):
                    rows = targets.measure(pairs.copies("z", layer, head))
                    self._add(context, "patch head", layer, rows, head)
            directions = [pair.direction for pair in pairs.pairs]
            for name, write in self._steering.writes(context, directions) if self._steering else ():
                self._add(context, name, write.layer, targets.measure([write]))
            chosen = dict(zip(best["direction"], best["layer"].tolist(), strict=True))
            outputs = targets.outputs(self._settings.site, chosen)
            self.outputs += [{"context_id": context, **row} for row in outputs]

    def _pair(self, context: int, target: Bench, count: int) -> Pairs | None:
        setup, settings = self._setup, self._settings
        if settings.pair == "query":
            kinds = list(permutations(dict.fromkeys(target.episode.kinds), 2))
            source = target
            pairs = list(
                between_queries(target, [k for k in kinds if settings.kinds or COMPOSITE in k])
            )
            self._read(context, target, [f"{kind} query" for kind in target.episode.kinds])
        else:
            source = Bench(setup.model, setup.episodes[count + context], setup.layout)
            lacking = f"without {', '.join(settings.kinds or ['simple'])}"
            pairs = list(between_contexts(source, target, f"{lacking} → whole context"))
            self._read(context, target, ["whole context"] * len(target.episode.queries))
            self._read(count + context, source, [lacking] * len(source.episode.queries))
        sites = list(dict.fromkeys([settings.site, *(["z"] if self._head_layers else [])]))
        return Pairs(pairs, source, sites, setup.layers, settings.at_difference) if pairs else None

    def _read(self, context: int, bench: Bench, runs: list[str]) -> None:
        for row in lens(bench, self._setup.layers) if self._settings.lens else ():
            self.lens.append({"run": runs[row["query_id"]], "context_id": context, **row})

    def _add(
        self, context: int, change: str, layer: int, rows: Iterable[Row], head: int = ALL
    ) -> None:
        own = {"change": change, "layer": layer, "head": head, "context_id": context}
        self.results += [own | row for row in rows]
