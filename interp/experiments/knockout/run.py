"""`knockout`: where attention to some of the examples changes the answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from interp.dataset.catalogue import read_files
from interp.dataset.episode import Episode
from interp.dataset.variants import asking, without
from interp.errors import InterpError
from interp.experiments.benches import Benches
from interp.experiments.knockout.analysis import BASELINE, class_shifts, knockout_effects, strongest
from interp.experiments.knockout.conditions import Condition, controls, degenerate
from interp.experiments.knockout.settings import KnockoutSettings
from interp.experiments.setup import Setup
from interp.model.bench import Bench
from interp.model.engine.resolving import chosen_spans
from interp.model.forced import Forced
from interp.model.interventions import Block
from interp.outcome import Outcome
from interp.progress import progress
from interp.result import Result
from interp.settings.base import takes
from interp.settings.layers import pick_layers
from interp.settings.model import DEFAULT_MODEL


@takes(KnockoutSettings)
def knockout(model: Any = DEFAULT_MODEL, **options: Any) -> Result:
    """Block attention to some examples: scan layers and heads, then confirm on fresh contexts.

    `model` comes from `interp.load`, or is anything that `interp.load` takes.
    """
    settings = read_files(KnockoutSettings.of(**options))
    return Result(run(model, settings).data)


def run(model: Any, settings: KnockoutSettings) -> Outcome:
    block = Block(
        settings.block,
        parts=settings.parts,
        layers=settings.layers,
        heads=settings.heads,
        source=settings.source,
        sinks=settings.sinks,
    )
    scanned, fresh = _episodes(settings)
    if not all(chosen_spans(block, episode) for episode in scanned + fresh):
        raise InterpError("Nothing would be blocked: a context has no such part of such examples.")
    setup = Setup(model, settings, scanned + fresh)
    setup.check_answers(every_candidate=False)
    setup.warn_of_missed_spans("cannot be blocked")
    if settings.prompts is not None and not settings.scan:
        setup.warn(
            "Without a scan, all your contexts count as fresh. If an earlier scan on them chose "
            "these layers or heads, the effects lean towards it: test on other contexts."
        )
    if {each.context for each in scanned} & {each.context for each in fresh}:
        setup.warn(
            "The scan is confirmed on other queries, but on a context that it has seen. Give "
            "several contexts for a result that holds beyond this one."
        )
    heads = pick_layers(settings.heads, setup.model._architecture.n_heads, "head")
    study = _Study(setup, settings, block)

    chosen = study.scan(range(len(scanned)), heads) if settings.scan else []
    if len(setup.layers) > 1 or not chosen:
        name = "all layers" if settings.layers == "all" else f"layers {settings.layers}"
        chosen.append(Condition("confirm", _with_heads(name, settings), block))
    checks = controls(settings, block, chosen[0], fresh, setup.warn) if settings.controls else []
    for warning in degenerate(checks, fresh, settings):
        setup.warn(warning)
    contexts = range(len(scanned), len(setup.episodes))
    study.decode(contexts, [Condition("confirm", BASELINE), *chosen, *checks])

    results = study.results()
    tables = {"summary": knockout_effects(results), "classes": class_shifts(results)}
    return setup.finish("knockout", tables | {"results": results}, {})


def _with_heads(name: str, settings: KnockoutSettings) -> str:
    return name if settings.heads == "all" else f"{name}, heads {settings.heads}"


def _episodes(settings: KnockoutSettings) -> tuple[list[Episode], list[Episode]]:
    """Those to scan, and fresh ones. A run without a scan has the same fresh ones."""
    kind, count = settings.query_kind, settings.contexts
    episodes = asking(settings, kind, range(0 if settings.scan else count, 2 * count))
    if not settings.scan:
        return [], episodes
    if settings.prompts is None:
        return episodes[:count], episodes[count:]
    if len(episodes) > 1:
        return episodes[::2], episodes[1::2]
    if len(queries := episodes[0].queries) < 2:
        raise InterpError(f"A scan needs two {kind} queries: one to scan on, and one to confirm.")
    return [replace(episodes[0], queries=queries[::2])], [
        replace(episodes[0], queries=queries[1::2])
    ]


class _Study:
    """Gathers a row for each query under each condition."""

    def __init__(self, setup: Setup, settings: KnockoutSettings, block: Block) -> None:
        self._setup, self._settings, self._block = setup, settings, block
        self._benches = Benches(setup, blocks=not settings.sinks)
        self._rows: list[dict[str, Any]] = []

    def scan(self, contexts: range, heads: list[int]) -> list[Condition]:
        """The conditions to confirm, the strongest layer first."""
        settings, block = self._settings, self._block
        layers = [
            Condition(
                "layer scan", _with_heads(f"layer {n}", settings), replace(block, layers=n), n
            )
            for n in self._setup.layers
        ]
        self._force(contexts, [Condition("layer scan", BASELINE), *layers], "Layers")
        ranked = self._ranked(layers)
        best = ranked[: settings.confirm]
        each = [
            Condition("head scan", f"layer {n}, head {h}", replace(block, layers=n, heads=h), n, h)
            for n in sorted(c.layer for c in ranked[: settings.head_layers])
            for h in heads
            if len(heads) > 1
        ]
        if each:
            self._force(contexts, each, "Heads")
            best += self._ranked(each)[: settings.confirm]
        self._benches.clear()
        return [replace(condition, stage="confirm") for condition in best]

    def decode(self, contexts: range, conditions: Sequence[Condition]) -> None:
        setup, idle = self._setup, 0
        for context in progress(contexts, label="Fresh contexts", unit="context"):
            bench = self._benches[context]
            idle += bench.resolve(self._block).has_idle_cut
            for condition in conditions:
                block = condition.block_in(bench.episode, self._settings.seed)
                if block and condition.deletes:
                    shorter = without(bench.episode, chosen_spans(block, bench.episode))
                    rows, _ = Bench(setup.model, shorter, setup.layout).decode()
                else:
                    rows, _ = bench.decode(bench.resolve(block) if block else None)
                self._add(condition, context, rows)
            self._benches.clear()
        if idle:
            setup.warn(
                f"In {idle} of the {len(contexts)} fresh contexts no token is blocked, so nothing "
                "can change: the spans hold no token's start, or only sinks."
            )

    def results(self) -> pd.DataFrame:
        """A scan's rows have no output and no class."""
        table = pd.DataFrame(self._rows)
        blank = table.fillna({"output": "", "final": "", "class": "", "cut_off": False})
        return blank.astype({"cut_off": bool})

    def _force(self, contexts: range, conditions: Sequence[Condition], label: str) -> None:
        for context in progress(contexts, label=label, unit="context"):
            forced = Forced(self._benches[context])
            for each in conditions:
                self._add(each, context, forced.score(*([each.block] if each.block else [])))

    def _ranked(self, conditions: Sequence[Condition]) -> list[Condition]:
        named = {condition.name: condition for condition in conditions}
        effects = knockout_effects(pd.DataFrame(self._rows))
        best = strongest(effects[effects["condition"].isin(named)], len(named))
        return [named[name] for name in best["condition"]]

    def _add(self, each: Condition, context: int, rows: list[dict[str, Any]]) -> None:
        own = {"stage": each.stage, "condition": each.name, "layer": each.layer, "head": each.head}
        self._rows += [
            {**own, "context_id": context, "query_id": n, **row} for n, row in enumerate(rows)
        ]
