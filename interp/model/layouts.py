"""The two ways to run an episode's prompts past a reader."""

from typing import Any

import numpy as np

from interp.model.packing import line, trees
from interp.model.passes import Passes, Reader, as_row, fork, hooked
from interp.model.tokens import Tokens
from interp.progress import progress


def run_plain(bridge: Any, tokens: Tokens, depth: int, reader: Reader) -> None:
    """Run every prompt in full and alone, with no padding, through the first `depth` layers."""
    shared = len(tokens.prefix)
    for number, suffix in enumerate(progress(tokens.suffixes, label="Queries", unit="query")):
        ids = np.concatenate([tokens.prefix, suffix])
        pack = line(ids, rows={number: list(range(shared, len(ids)))})
        with hooked(reader(pack)):
            bridge(as_row(pack.ids, bridge), stop_at_layer=depth, use_cache=False)


def run_tree(passes: Passes, tokens: Tokens, reader: Reader) -> None:
    """Run the context once, then the queries in packs."""
    with progress(label="Queries", unit="query", total=len(tokens.suffixes)) as bar:
        context = passes.context(tokens.prefix, reader)
        for pack in trees(tokens.suffixes, len(tokens.prefix), passes.chunk):
            passes.run(pack, fork(context), reader)
            bar.update(len(pack.rows))
