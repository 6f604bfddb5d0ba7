"""The way of dividing items that fits a task."""

from functools import lru_cache

from interp.dataset.sampling.item_pools import ItemPools, TablePools
from interp.dataset.sampling.pools import Pools
from interp.dataset.sampling.word_pools import ChainPools, WordPools
from interp.dataset.tasks.definition import Definition


@lru_cache(maxsize=32)
def split(task: Definition, seed: int) -> Pools:
    """The task's items, divided between contexts and the folds of queries."""
    if task.tables:
        return TablePools(task, seed)
    if not task.holds_out_words:
        return ItemPools(task, seed)
    return ChainPools(task, seed) if task.chained else WordPools(task, seed)
