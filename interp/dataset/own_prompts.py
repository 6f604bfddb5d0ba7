"""The episodes that `prompts=` stands for: checked, and sampled if that is asked for."""

from dataclasses import replace
from pathlib import Path

from interp.dataset import chance, limits
from interp.dataset.episode import Episode, check_length, kinds_of
from interp.dataset.labels import check_kinds, labelled_spans
from interp.dataset.prompt_files import read_prompts
from interp.errors import InterpError
from interp.settings.prompts import PromptSettings


def own_episodes(settings: PromptSettings) -> list[Episode]:
    given = settings.prompts
    if isinstance(given, str):
        episodes = read_prompts(Path(given).expanduser())
    else:
        episodes = [_checked(each) for each in given]
    check_kinds(kinds_of(episodes))
    if "queries" in settings.model_fields_set:
        episodes = [_sample(each, number, settings) for number, each in enumerate(episodes)]
    if (count := sum(len(each.queries) for each in episodes)) > limits.ROWS:
        raise InterpError(f"There are {count:,} queries, and the limit is {limits.ROWS:,}.")
    return episodes


def _checked(episode: object) -> Episode:
    """An episode may have been built or edited without `from_text`."""
    if not isinstance(episode, Episode):
        raise InterpError(
            f"prompts takes a file, an Episode or a list of Episodes, not {type(episode).__name__}."
        )
    if not episode.queries:
        raise InterpError("An episode has no queries.")
    check_length(episode.context, max((query.text for query in episode.queries), key=len))
    return replace(episode, spans=labelled_spans(episode.context, episode.spans))


def _sample(episode: Episode, number: int, settings: PromptSettings) -> Episode:
    """`queries` of each kind, in their order. A smaller sample is part of a larger one."""
    members: dict[str, list[int]] = {}
    for index, kind in enumerate(episode.kinds):
        members.setdefault(kind, []).append(index)
    fewest = min(members, key=lambda kind: len(members[kind]))
    if len(members[fewest]) < settings.queries:
        raise InterpError(
            f"Cannot sample {settings.queries} queries of each kind: context {number} has only "
            f"{len(members[fewest])} of {fewest!r}."
        )
    kept = sorted(
        index
        for kind, own in members.items()
        for index in chance.shuffled(own, settings.seed, "sample", number, kind)[: settings.queries]
    )
    return replace(episode, queries=tuple(episode.queries[index] for index in kept))
