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
from interp.experiments.patch.analysis import lens_shares, recovered
from interp.experiments.patch.changes import Change
from interp.experiments.patch.lens import lens
from interp.experiments.patch.pairs import Pair, Sources, Targets, between_contexts, between_queries
from interp.experiments.patch.settings import PatchSettings
from interp.experiments.patch.steering import Steering, read_probes
from interp.experiments.setup import Setup
from interp.model.engine.resolving import chosen_spans
from interp.model.interventions import Block
from interp.model.runner import Runner
from interp.outcome import Outcome
from interp.result import Result
from interp.runs.data import ALL
from interp.settings.base import takes
from interp.settings.model import DEFAULT_MODEL

Row = dict[str, Any]


@takes(PatchSettings)
def patch(model: Any = DEFAULT_MODEL, **options: Any) -> Result:
    """Copy activations between paired runs, steer with their difference, and apply a logit lens.

    Args:
        model: One from `interp.load`, or anything that `interp.load` takes.
        options: The flags of `interp-run patch`, with underscores for hyphens.

    Returns:
        A result whose `summary` has the share recovered for each change, direction, layer and
        head. `results` has a row per pair under each.
    """
    settings = read_files(PatchSettings.of(**options))
    return Result(run(model, settings).data)


def run(model: Any, settings: PatchSettings) -> Outcome:
    episodes = _with_twins(settings) if settings.pair == "query" else _with_shorter(settings)
    setup = Setup(model, settings, episodes)
    setup.runner.check_answers(every_candidate=settings.lens)
    patching = _Patching(setup, settings)
    patching.copy_layers()
    layers = recovered(pd.DataFrame(patching.results))
    for row in layers.drop_duplicates("direction").itertuples():
        if row.gap <= 0 or row.gap_low <= 0:
            setup.warn(
                f"In {row.direction}, the source does not clearly favour its answer more than the "
                f"target does (by {row.gap:.2f} logits), so a share of that gap means little."
            )
    patching.look_closer(layers)
    results = pd.DataFrame(patching.results)
    tables = {"summary": recovered(results), "outputs": pd.DataFrame(patching.outputs)}
    if patching.lens:
        by_query = pd.DataFrame(patching.lens)
        tables |= {"lens": lens_shares(by_query), "lens_queries": by_query}
    return setup.finish("patch", tables | {"results": results}, {})


def _with_twins(settings: PatchSettings) -> list[Episode]:
    if settings.prompts is not None:
        kinds = settings.kinds or ()
        episodes = only_kinds(own_episodes(settings, paired=kinds), kinds)
    else:
        task = definition(settings.task)
        chosen = settings.kinds or twin_kinds(task)
        if len(chosen) < 2:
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
    return targets + [without(target, chosen_spans(block, target)) for target in targets]


class _Patching:
    """Gathers a row for each pair under each change."""

    def __init__(self, setup: Setup, settings: PatchSettings) -> None:
        self._setup, self._settings = setup, settings
        probed = read_probes(settings, setup.model, setup.layers)
        self._steering = Steering(settings, setup.layers, probed) if settings.steer else None
        self._head_layers = settings.head_layers if settings.has_heads else 0
        self._sites = [settings.site]
        if self._head_layers and settings.site != "z":
            self._sites.append("z")
        # With pair=context, the second half of the episodes are the sources.
        self._n_targets = len(setup.episodes) // (2 if settings.pair == "context" else 1)
        self._sources: dict[int, Sources] = {}
        self.results: list[Row] = []
        self.outputs: list[Row] = []
        self.lens: list[Row] = []

    def copy_layers(self) -> None:
        site = self._settings.site
        pair = self._pair_queries if self._settings.pair == "query" else self._pair_contexts
        for batch in self._setup.runner.select(range(self._n_targets)).batches("Layers", keep=True):
            (context,) = batch.context_ids
            sources = pair(batch)
            if sources is None:
                continue
            self._sources[context] = sources
            targets = Targets(sources, batch)
            if self._steering:
                self._steering.add(context, sources.directions, targets.gaps(site))
            for layer in self._setup.layers:
                rows = targets.measure(sources.copies(site, layer))
                self._add(context, Change.PATCH, layer, rows)
        if not self._sources:
            raise InterpError(
                "The two answers of every pair are the same: nothing can be recovered."
            )

    def look_closer(self, layers: pd.DataFrame) -> None:
        """Heads, directions and outputs, which each need the layers' results of all contexts."""
        best = layers.loc[layers["recovered"].fillna(0).groupby(layers["direction"]).idxmax()]
        best_layers = dict(zip(best["direction"], best["layer"].tolist(), strict=True))
        sizes = layers["recovered"].abs().groupby(layers["layer"]).max()
        strongest = sorted(sizes.nlargest(self._head_layers).index.tolist())
        if self._steering and not self._steering.holds_out:
            self._setup.warn("With one context, a direction is tested on the pairs that gave it.")
        paired = self._setup.runner.select(list(self._sources))
        for batch in paired.batches("Heads and directions"):
            (context,) = batch.context_ids
            sources = self._sources[context]
            targets = Targets(sources, batch)
            for layer in strongest:
                for head in range(self._setup.model.info.architecture.n_heads):
                    rows = targets.measure(sources.copies("z", layer, head))
                    self._add(context, Change.PATCH_HEAD, layer, rows, head)
            if self._steering:
                for change, edit in self._steering.edits(context, sources.directions):
                    self._add(context, change, edit.layer, targets.measure([edit]))
            outputs = targets.outputs(self._settings.site, best_layers)
            self.outputs += [{"context_id": context, **row} for row in outputs]

    def _pair_queries(self, runner: Runner) -> Sources | None:
        (episode,) = runner.episodes
        directions = list(permutations(dict.fromkeys(episode.kinds), 2))
        if not self._settings.kinds:
            directions = [kinds for kinds in directions if COMPOSITE in kinds]
        pairs = list(between_queries(runner, directions))
        self._apply_lens(runner, [f"{kind} query" for kind in episode.kinds])
        return self._read_sources(pairs, runner)

    def _pair_contexts(self, target: Runner) -> Sources | None:
        (context,), (episode,) = target.context_ids, target.episodes
        lacking = f"without {', '.join(self._settings.kinds or ['simple'])}"
        with self._setup.runner.select([self._n_targets + context]).holding() as source:
            pairs = list(between_contexts(source, target, f"{lacking} → whole context"))
            self._apply_lens(target, ["whole context"] * len(episode.queries))
            self._apply_lens(source, [lacking] * len(episode.queries))
            return self._read_sources(pairs, source)

    def _read_sources(self, pairs: list[Pair], runner: Runner) -> Sources | None:
        if not pairs:
            return None
        return Sources(pairs, runner, self._sites, self._setup.layers, self._settings.at_difference)

    def _apply_lens(self, runner: Runner, run_of_query: list[str]) -> None:
        if not self._settings.lens:
            return
        (context,) = runner.context_ids
        for row in lens(runner, self._setup.layers):
            self.lens.append({"run": run_of_query[row["query_id"]], "context_id": context, **row})

    def _add(
        self, context: int, change: Change, layer: int, rows: Iterable[Row], head: int = ALL
    ) -> None:
        labels = {"change": change.value, "layer": layer, "head": head, "context_id": context}
        self.results += [labels | row for row in rows]
