"""The episodes that `prompts=` stands for: checked, and sampled if that is asked for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from interp.dataset import limits
from interp.dataset import seeded as chance
from interp.dataset.episode import Episode, check_length, kinds_of
from interp.dataset.files.prompt_files import read_prompts
from interp.dataset.labels import check_kinds, labelled_spans
from interp.errors import InterpError
from interp.settings.prompts import PromptFile, PromptSettings


def own_episodes(settings: PromptSettings, paired: Sequence[str] = ()) -> list[Episode]:
    """The nth queries of the `paired` kinds belong together."""
    given = settings.prompts
    if isinstance(given, PromptFile):
        episodes = list(given.episodes)
    elif isinstance(given, str):
        episodes = read_prompts(Path(given).expanduser())
    else:
        episodes = [_checked(each) for each in given]
    check_kinds(kinds_of(episodes))
    for counts in ({each.kinds.count(kind) for kind in paired} for each in episodes):
        if len(counts) > 1 and set(paired) <= set(kinds_of(episodes)):
            raise InterpError(f"Each context needs as many {' as '.join(paired)} queries to pair.")
    if "queries" in settings.model_fields_set:
        episodes = [_sample(each, number, settings) for number, each in enumerate(episodes)]
    if (count := sum(len(each.queries) for each in episodes)) > limits.ROWS:
        raise InterpError(f"There are {count:,} queries, and the limit is {limits.ROWS:,}.")
    return episodes


def check_comparable(episodes: Sequence[Episode], command: str, least: int) -> None:
    """Kinds are compared within a context, so each context needs `least` queries of every kind."""
    kinds = list(dict.fromkeys(kind for episode in episodes for kind in episode.kinds))
    if len(kinds) < 2:
        raise InterpError(f"{command} compares kinds, and every query is of kind {kinds[0]!r}.")
    for number, episode in enumerate(episodes):
        counts = Counter(episode.kinds)
        if counts[fewest := min(kinds, key=counts.__getitem__)] < least:
            advice = (
                " To compare across contexts, put each whole prompt under query and leave context "
                "empty."
            ) * (len(episodes) > 1)
            raise InterpError(
                f"{command} needs {least} or more queries of every kind in each context, and "
                f"context {number} has {counts[fewest]} of {fewest!r}.{advice}"
            )


def doubts(episodes: Sequence[Episode]) -> Iterator[str]:
    """What is allowed, but more often a slip that changes the numbers."""
    asked = [(each.context, query.text) for each in episodes for query in each.queries]
    if repeats := len(asked) - len(set(asked)):
        yield (
            f"{repeats} of the {len(asked)} prompts repeat another. Equal prompts have equal "
            "activations, so they make their kind look more alike."
        )
    if glued := [(c, q) for c, q in asked if c and not (c[-1].isspace() or q[0].isspace())]:
        context, query = glued[0]
        yield (
            f"In {len(glued)} prompts the query follows the context with no space or line break: "
            f"{context[-20:] + query[:20]!r}."
        )
    if trailing := sum(query.endswith(" ") for _, query in asked):
        yield (
            f"{trailing} queries end with a space. Most tokenizers join it to the next word, so "
            "models answer worse after it."
        )
    counts = [Counter(each.kinds) for each in episodes]
    if any(len({own[kind] for own in counts} - {0}) > 1 for kind in kinds_of(episodes)):
        yield (
            "The contexts have unequal numbers of queries of one kind. Accuracies and other means "
            "weigh each context equally, not each query."
        )
    texts = {text for both in asked for text in both}
    if any("\xa0" in text for text in texts):
        yield "Some prompts hold a no-break space (U+00A0), which gives other tokens than a space."
    if any("\\n" in text and "\n" not in text for text in texts):
        yield "Some prompts hold the two characters \\n. They are not read as a line break."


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
    """`queries` of each kind, in their order. A smaller sample is part of a larger one.

    Kinds of equal size keep the same places, and so keep their pairs.
    """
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
        own[place]
        for own in members.values()
        for place in chance.shuffled(range(len(own)), settings.seed, "sample", number)[
            : settings.queries
        ]
    )
    return replace(episode, queries=tuple(episode.queries[index] for index in kept))
