"""The paper's episodes: shuffled simple and composite examples, then queries of every kind."""

from interp.dataset import chance
from interp.dataset.definition import COMPOSITE, Definition
from interp.dataset.episode import Episode
from interp.dataset.expressions import slots_in
from interp.dataset.pools import Item, split
from interp.dataset.symbols import chosen_operators
from interp.dataset.writing import Case, write_episode
from interp.settings.prompts import EpisodeSettings


def sample_episode(
    task: Definition, settings: EpisodeSettings, context: int = 0, fold: int | None = None
) -> Episode:
    """The seed's episode number `context`, with queries from one fold or from all."""
    pools, operators = split(task, settings.seed), chosen_operators(task, settings.operators)

    def case(kind: str, item: Item) -> Case:
        return Case(kind, item, operators, slots_in(item.expression))

    # Each example has a fixed rank, so adding examples never reorders the ones already there.
    ranked = {
        chance.number(settings.seed, "order", context, kind, index): case(kind, item)
        for kind in task.shapes
        for index, item in enumerate(
            pools.examples(kind, settings.kc if kind == COMPOSITE else settings.k, context)
        )
    }
    queries = [
        case(kind, item)
        for kind, count in _query_counts(task, settings.queries).items()
        for item in pools.queries(kind, count, context, fold)
    ]
    return write_episode([ranked[rank] for rank in sorted(ranked)], queries)


def _query_counts(task: Definition, queries: int) -> dict[str, int]:
    """`queries` composite ones, and as many shared evenly among the simple kinds."""
    each, left = divmod(queries, len(task.simple_kinds))
    simple = {kind: each + (index < left) for index, kind in enumerate(task.simple_kinds)}
    return {COMPOSITE: queries, **simple}
