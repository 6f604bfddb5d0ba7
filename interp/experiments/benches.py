"""The contexts of an experiment that comes back to them."""

from interp.experiments.setup import Setup
from interp.model.bench import Bench

# The bytes of keys and values to keep. A context past this is run again when it is next needed.
_BUDGET = 2 << 30


class Benches:
    def __init__(self, setup: Setup, blocks: bool = False) -> None:
        self._setup, self._blocks = setup, blocks
        self._kept: dict[int, Bench] = {}

    def __getitem__(self, context: int) -> Bench:
        if context in self._kept:
            return self._kept[context]
        setup = self._setup
        bench = Bench(setup.model, setup.episodes[context], setup.layout, self._blocks)
        if bench.size + sum(each.size for each in self._kept.values()) <= _BUDGET:
            self._kept[context] = bench
        return bench

    def clear(self) -> None:
        self._kept.clear()
