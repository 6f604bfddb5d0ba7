"""The two ways to run an episode's prompts past a reader."""

from contextlib import nullcontext
from typing import Any

from interp.model.engine.edits import Edit
from interp.model.engine.memory import explained
from interp.model.engine.packing import Pack, trees, whole
from interp.model.engine.passes import Passes, Reader, as_row, fork, hooked
from interp.model.text.tokens import Tokens
from interp.progress import progress


def plain_pass(
    bridge: Any, pack: Pack, reader: Reader | None, edit: Edit | None, depth: int | None = None
) -> Any:
    """One whole sequence under the model's own mask. Without a `depth`, this gives the logits."""
    layers = len(bridge.blocks) if depth is None else depth
    editing = edit.applied(pack, layers, verify=True) if edit else nullcontext()
    stop = None if reader and reader.reads_output else depth
    with explained(), editing, hooked(reader(pack) if reader else []):
        return bridge(as_row(pack.ids, bridge), stop_at_layer=stop, use_cache=False)


def run_plain(bridge: Any, tokens: Tokens, depth: int, reader: Reader, edit: Edit | None) -> None:
    """Run every prompt in full and alone, with no padding, through the first `depth` layers."""
    for query in progress(range(len(tokens.suffixes)), label="Queries", unit="query"):
        plain_pass(bridge, whole(tokens, query), reader, edit, depth)


def run_tree(passes: Passes, tokens: Tokens, reader: Reader) -> None:
    """Run the context once, then the queries in packs."""
    passes.fit(lambda: _run_packs(passes, tokens, reader), reader.reset)


def _run_packs(passes: Passes, tokens: Tokens, reader: Reader) -> None:
    with progress(label="Queries", unit="query", total=len(tokens.suffixes)) as bar:
        context = passes.context(tokens.prefix, reader)
        for pack in trees(tokens.suffixes, len(tokens.prefix), passes.reading_chunk(reader)):
            passes.run(pack, fork(context), reader)
            bar.update(len(pack.rows))
