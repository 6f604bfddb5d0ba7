"""Tasks by name."""

from functools import cache
from typing import Any

from interp.dataset.definition import Definition, read_definition
from interp.dataset.episode import Episode
from interp.dataset.files import DATA
from interp.dataset.sampling import sample_episode
from interp.errors import unknown
from interp.settings.base import takes
from interp.settings.prompts import EpisodeSettings, PromptSettings


class Task:
    """Two or more skills, each with its operator, and how they nest."""

    def __init__(self, name: str) -> None:
        self._definition = definition(name)
        self.name = name

    @takes(EpisodeSettings)
    def episode(self, **options: Any) -> Episode:
        """Sample a context of examples, and queries that share no word with it."""
        return sample_episode(self._definition, EpisodeSettings.of(**options))

    def __repr__(self) -> str:
        return f"<Task {self.name}>"


def task(name: str) -> Task:
    """The built-in task of this name, such as `past-tense+swap`."""
    return Task(name)


def task_names() -> list[str]:
    return sorted(path.stem for path in (DATA / "tasks").glob("*.toml"))


@cache
def definition(name: str) -> Definition:
    if name not in task_names():
        raise unknown("task", name, task_names())
    return read_definition(DATA / "tasks" / f"{name}.toml")


def sample_episodes(settings: PromptSettings) -> list[Episode]:
    chosen = definition(settings.task)
    return [sample_episode(chosen, settings, context) for context in range(settings.contexts)]
