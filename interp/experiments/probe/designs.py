"""The episodes that probes are trained and tested on."""

import re
from dataclasses import dataclass, field

from interp.dataset.catalogue import definition
from interp.dataset.episode import Episode
from interp.dataset.files.own_prompts import check_comparable, own_episodes
from interp.dataset.sampling.pools import FOLDS, Filter
from interp.dataset.sampling.sampler import sample_episode
from interp.dataset.tasks.definition import COMPOSITE, Definition
from interp.dataset.tasks.expressions import Operator
from interp.dataset.tasks.symbols import chosen_operators, twins
from interp.errors import InterpError
from interp.experiments.probe.matched import matched_episodes, why_not_matched
from interp.experiments.probe.own_folds import with_folds
from interp.experiments.probe.settings import ProbeSettings


@dataclass
class Designs:
    episodes: dict[tuple[str, str], list[Episode]] = field(default_factory=dict)
    """By design and by role: `main`, or `transfer` for those that probes are only tested on."""
    left_out: str | None = None
    """Why the matched design is missing, where both were asked for."""
    unit: str = "contexts"
    """What is held out and resampled: `contexts` or `queries`."""


def probe_designs(settings: ProbeSettings) -> Designs:
    """With several contexts, each takes its queries from one fold, so one split holds out both."""
    if settings.prompts is not None:
        return _own(settings)
    task, target = definition(settings.task), _transfer_target(settings)
    designs = Designs(unit="contexts" if settings.contexts > 1 else "queries")
    if settings.contexts == 1 and settings.queries < FOLDS * len(task.operators):
        raise InterpError(f"One context needs {FOLDS * len(task.operators)} queries or more.")
    if settings.design != "matched":
        main = designs.episodes["plain", "main"] = _plain(settings)
        if target:
            designs.episodes["plain", "transfer"] = _plain(target, _unseen(main, task))
    if settings.design == "both":
        reasons = (why_not_matched(definition(e.task), e) for e in (settings, target) if e)
        designs.left_out = next(filter(None, reasons), None)
    if settings.design != "plain" and not designs.left_out:
        try:
            main = designs.episodes["matched", "main"] = matched_episodes(task, settings)
        except InterpError as error:
            if settings.design == "matched":
                raise
            designs.left_out = str(error).removesuffix(".")  # A user's table can be too short.
            return designs
        if target:
            designs.episodes["matched", "transfer"] = matched_episodes(
                definition(target.task), target, _trained_symbols(settings), _unseen(main, task)
            )
    return designs


def _own(settings: ProbeSettings) -> Designs:
    episodes = own_episodes(settings)
    check_comparable(episodes, "probe", 1)
    others = [k for k in dict.fromkeys(episodes[0].kinds) if not re.fullmatch(r"simple\d+", k)]
    if settings.target == "composite" and others != [COMPOSITE]:
        raise InterpError("The target composite needs the kinds composite, simple1, simple2, ...")
    dealt, whole_contexts = with_folds(episodes, settings.seed)
    return Designs({("own", "main"): dealt}, unit="contexts" if whole_contexts else "queries")


def _plain(settings: ProbeSettings, keep: Filter = None) -> list[Episode]:
    task, several = definition(settings.task), settings.contexts > 1
    return [
        sample_episode(task, settings, context, context % FOLDS if several else None, keep)
        for context in range(settings.contexts)
    ]


def _transfer_target(settings: ProbeSettings) -> ProbeSettings | None:
    if not settings.transfer_task and not settings.transfer_operators:
        return None
    task = settings.transfer_task or settings.task
    same_kinds = list(definition(task).shapes) == list(definition(settings.task).shapes)
    if settings.target == "kind" and not same_kinds:
        raise InterpError(
            f"Cannot transfer a probe for the kind: {definition(task).name} has other kinds."
        )
    inherited = settings.operators if task == settings.task else None
    return settings.model_copy(
        update={"task": task, "operators": settings.transfer_operators or inherited}
    )


def _unseen(main: list[Episode], task: Definition) -> Filter:
    """Another task splits its words anew: refuse those that the probe for their fold trains on."""
    if not task.holds_out_words:
        return None
    folds = {
        word.casefold(): query.fold
        for episode in main
        for query in episode.queries
        for word in (*query.items, *query.answers[0].split())
    }
    return lambda item: all(folds.get(w.casefold(), item.fold) == item.fold for w in item.words)


def _trained_symbols(settings: ProbeSettings) -> tuple[Operator, ...]:
    """What a transfer to other symbols must not reuse, on either side of a matched pair."""
    if not settings.transfer_operators:
        return ()
    own = chosen_operators(definition(settings.task), settings.operators)
    trained = (*own, *twins(own))
    used = [part for operator in trained for part in operator.symbol.split()]
    if set(used) & set(settings.transfer_operators.replace(",", " ").split()):
        raise InterpError(f"The matched design trains on {' '.join(used)}: transfer to others.")
    return trained
