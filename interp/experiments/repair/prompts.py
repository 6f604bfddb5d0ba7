"""The contexts that a repair is fitted on, chosen on, and tested on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from interp.dataset.catalogue import definition
from interp.dataset.confirmation import FRESH_FOLDS, split_task
from interp.dataset.episode import Episode
from interp.dataset.tasks.symbols import chosen_operators, has_operators, twins
from interp.dataset.variants import asking_kinds
from interp.errors import InterpError
from interp.experiments.repair.names import SAME_TASK
from interp.experiments.repair.settings import RepairSettings
from interp.settings.prompts import task_name

_OTHER_TASKS = ("past-tense+capitalization", "past-tense+swap")


@dataclass(frozen=True)
class Prompts:
    episodes: list[Episode]
    training: range
    choosing: range
    """These have contexts of their own, and the training's words."""
    tests: dict[str, range]
    """By name. Their query words are from folds that neither of the others has."""
    skills: dict[str, dict[str, str]]
    """For each test, the skill that each simple kind stands for in its task."""
    warnings: list[str]


def prompts_of(settings: RepairSettings) -> Prompts:
    task, contexts = definition(settings.task), settings.contexts
    before_tests = contexts + math.ceil(contexts / 3)
    episode_for = partial(asking_kinds, task, settings, list(task.shapes))
    split = split_task(episode_for, before_tests, settings.queries, fresh_contexts=contexts)
    if len(split.scan) < before_tests or not split.fresh:
        raise InterpError("The task has too few words to fit on some and test on others.")
    episodes = split.scan + split.fresh
    tests = {SAME_TASK: range(before_tests, len(episodes))}
    skills = {SAME_TASK: task.skills}
    for name, changes in _transfers(settings):
        other = settings.model_copy(update=changes)
        its_task = definition(other.task)
        tests[name] = range(len(episodes), len(episodes) + math.ceil(contexts / 2))
        skills[name], kinds = its_task.skills, list(its_task.shapes)
        episodes += [asking_kinds(its_task, other, kinds, n, FRESH_FOLDS) for n in tests[name]]
    training, choosing = range(contexts), range(contexts, before_tests)
    return Prompts(episodes, training, choosing, tests, skills, split.warnings)


def _transfers(settings: RepairSettings) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each one's name, and the options that it changes."""
    if not settings.transfer:
        return
    task = definition(settings.task)
    for k in settings.transfer_k:
        if k != settings.k:
            yield f"k={k}", {"k": k, "k1": None, "k2": None}
    symbols = settings.transfer_operators
    if symbols is None and has_operators(task):
        unused = twins(chosen_operators(task, settings.operators))
        symbols = ",".join(operator.symbol for operator in unused)
    if symbols is not None:
        yield f"operators {symbols}", {"operators": symbols}
    usual = [name for name in _OTHER_TASKS if name != task.name][:1]
    for other in settings.transfer_task or usual:
        yield f"task {task_name(other)}", {"task": other, "operators": None}
