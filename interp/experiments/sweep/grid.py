"""The cells of a sweep's grid, and each one's prompts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from interp import registry
from interp.dataset.catalogue import definition
from interp.dataset.episode import Episode, to_records
from interp.dataset.sampling.sampler import spread_queries
from interp.dataset.tasks.definition import Definition
from interp.experiments.sweep.settings import AXES, SweepSettings
from interp.runs import store
from interp.runs.folder import read_run
from interp.settings.prompts import EpisodeSettings, task_name

# Raise this when scoring changes, so that cells stored before the change are computed again.
SCORING_VERSION = 2


@dataclass(frozen=True, eq=False)
class Cell:
    """One value of every axis but the model."""

    place: dict[str, Any]
    task: Definition
    prompts: EpisodeSettings
    per_context: int
    repairs: tuple[Any, ...] = ()
    """The interventions that it is scored under."""

    def episodes(self) -> Iterator[Episode]:
        """Without their spans, which nothing here reads and which would fill the memory."""
        kind = self.place["query_kind"]
        for episode in spread_queries(self.task, self.prompts, kind, self.per_context):
            queries = tuple(replace(query, spans=()) for query in episode.queries)
            yield replace(episode, queries=queries, spans=())

    def fingerprint(self, episodes: Sequence[Episode]) -> str:
        # Without its repair, a cell is the one that any other sweep would store.
        place = {axis: value for axis, value in self.place.items() if axis != "repair"}
        factors = [
            [each.layers, each.sharpness.tolist(), each.gain.tolist()] for each in self.repairs
        ]
        return digest(place, to_records(episodes), SCORING_VERSION, *factors)


def digest(*parts: Any) -> str:
    return store.digest(parts, length=32)


def cells(settings: SweepSettings) -> list[Cell]:
    axes = {name: values for name in AXES[1:] if (values := getattr(settings, name))}
    tasks = {task_name(task): definition(task) for task in settings.task}
    axes["task"] = tuple(tasks)
    repairs: tuple[Any, ...] = ()
    if settings.repair:
        axes["repair"] = (False, True)
        repairs = tuple(registry.interventions(read_run(settings.repair)))
    two_skills = all(len(task.operators) == 2 for task in tasks.values())
    if settings.k1 and settings.k2 and two_skills:
        del axes["k"]  # Nothing is left for it to set.
    result = []
    for values in product(*axes.values()):
        place = dict(zip(axes, values, strict=True))
        own = {name: value for name, value in place.items() if name in EpisodeSettings.model_fields}
        prompts = EpisodeSettings.of(**own, queries=settings.queries, operators=settings.operators)
        cell = Cell(place, tasks[place["task"]], prompts, settings.queries_per_context)
        result.append(replace(cell, repairs=repairs) if place.get("repair") else cell)
    return result
