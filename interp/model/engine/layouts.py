"""The two ways to run an episode's prompts past a reader."""

from contextlib import ExitStack
from typing import Any

import torch

from interp.model.engine.backend import Backend
from interp.model.engine.bridge import Bridge, as_row
from interp.model.engine.caches import fork
from interp.model.engine.edits import Edit
from interp.model.engine.memory import explained
from interp.model.engine.packing import Pack, trees, whole
from interp.model.engine.passes import Passes, Reader, hooked
from interp.model.text.tokens import Tokens
from interp.progress import progress


@torch.no_grad()
def run_layout(
    backend: Backend,
    layout: str,
    tokens: Tokens,
    reader: Reader,
    edit: Edit | None = None,
    depth: int | None = None,
) -> None:
    """Run every prompt through the first `depth` layers, or through all."""
    if layout == "tree":
        passes = backend.passes(depth).edited(edit)
        passes.fit(lambda: _run_tree(passes, tokens, reader), undo=reader.reset)
    else:
        run_plain(backend.load().eval(), tokens, reader, edit, depth)


def run_plain(
    bridge: Bridge, tokens: Tokens, reader: Reader, edit: Edit | None, depth: int | None = None
) -> None:
    """Run every prompt in full and alone, with no padding."""
    for query in progress(range(len(tokens.suffixes)), label="Queries", unit="query"):
        plain_pass(bridge, whole(tokens, query), reader, edit, depth or len(bridge.blocks))


def plain_pass(
    bridge: Bridge, pack: Pack, reader: Reader | None, edit: Edit | None, depth: int | None = None
) -> Any:
    """One whole sequence under the model's own mask. Without a `depth`, this gives the logits."""
    stop = None if reader and reader.reads_output else depth
    with explained(), ExitStack() as stack:
        if edit:
            stack.enter_context(edit.applied(pack, depth or len(bridge.blocks), verify=True))
        if reader:
            stack.enter_context(hooked(reader(pack)))
        return bridge(as_row(pack.ids, bridge), stop_at_layer=stop, use_cache=False)


def _run_tree(passes: Passes, tokens: Tokens, reader: Reader) -> None:
    """Run the context once, then the queries in packs."""
    with progress(label="Queries", unit="query", total=len(tokens.suffixes)) as bar:
        context = passes.context(tokens.prefix, reader)
        for pack in trees(tokens.suffixes, len(tokens.prefix), passes.reading_chunk(reader)):
            passes.run(pack, fork(context), reader)
            bar.update(len(pack.rows))
