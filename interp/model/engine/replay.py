"""Asking the same questions under many edits, with the answers forced.

In the tree layout, an edit's pass starts at the first layer that it changes, from the residuals of
the unedited pass, and holds only the rows that it can reach.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.model.engine.decoding import greedy, log_probs
from interp.model.engine.edits import Edit
from interp.model.engine.kernels import swapped
from interp.model.engine.layouts import plain_pass
from interp.model.engine.packing import Pack, follow, trees, whole
from interp.model.engine.passes import Passes, Reader, as_row, columns, fork
from interp.model.readers.capture import Capture
from interp.model.text.tokens import Tokens

T = TypeVar("T")


class Ask(NamedTuple):
    """After a query's prompt and the tokens `given`, how likely is each of the `options`?"""

    query: int
    given: tuple[int, ...]
    options: tuple[int, ...] = ()


class Told(NamedTuple):
    best: int
    """The likeliest token of the whole vocabulary."""
    log_probs: list[float]


@dataclass
class _Run:
    """One pack, and what its unedited pass left."""

    pack: Pack
    rows: dict[int, int]
    """The row that answers each ask, by its number."""
    outputs: list[Any] = field(default_factory=list)
    """Each block's."""
    keys: Any = None
    """A cache of the pack's own rows."""
    told: dict[int, Told] = field(default_factory=dict)


class Replay:
    """`passes` and `context` are None in the plain layout."""

    def __init__(
        self, bridge: Any, passes: Passes | None, context: Any, tokens: Tokens, asks: Sequence[Ask]
    ) -> None:
        self._bridge, self._passes, self._context = bridge, passes, context
        self._tokens, self._asks = tokens, asks
        self._of: list[list[int]] = [[] for _ in tokens.suffixes]
        for number, ask in enumerate(asks):
            self._of[ask.query].append(number)
        self._pack()

    def ask(self, edit: Edit | None = None) -> list[Told]:
        return self._fit(lambda: self._ask(edit))

    def capture(
        self, sites: Sequence[str], layers: list[int]
    ) -> dict[str, Float[Tensor, "ask layer ..."]]:
        """The activations at each ask's token."""
        return self._fit(lambda: self._capture(sites, layers))

    def lens(self, layers: list[int]) -> list[list[Told]]:
        """For each layer, what the model would say if its later blocks were left out."""
        return self._fit(lambda: self._lens(layers))

    @torch.no_grad()
    def _fit(self, attempt: Callable[[], T]) -> T:
        return self._passes.fit(attempt, self._pack) if self._passes else attempt()

    def _pack(self) -> None:
        self._runs = [run for run in map(self._place, self._packs()) if run.rows]

    def _ask(self, edit: Edit | None) -> list[Told]:
        told: dict[int, Told] = {}
        for run in self._runs:
            if self._passes is None:
                told |= self._tell(run.rows, self._pass(run, edit=edit))
                continue
            if not run.told:
                self._record(run)
            told |= run.told | (self._again(self._passes, run, edit) if edit else {})
        return [told[number] for number in range(len(self._asks))]

    def _capture(self, sites: Sequence[str], layers: list[int]) -> dict[str, Tensor]:
        each = self._tokens.select([ask.query for ask in self._asks])
        reader = Capture(self._bridge, each, sites, layers, "last")
        for run in self._runs:
            own = replace(run.pack, rows={number: [row] for number, row in run.rows.items()})
            self._record(run, _Watching(reader, own))
        return reader.tensors()

    def _lens(self, layers: list[int]) -> list[list[Told]]:
        told: list[dict[int, Told]] = [{} for _ in layers]
        for run in self._runs:
            self._record(run, keep=True)
            rows = list(run.rows.values())
            for found, layer in zip(told, layers, strict=True):
                # Through the model's own forward pass, which knows its norm, scale and cap.
                with self._skipping(len(run.outputs), _rows_of(run.outputs[layer], rows)):
                    logits = self._bridge(as_row(run.pack.ids[rows], self._bridge), use_cache=False)
                found |= self._tell(run.rows, logits[0].float())
            run.outputs, run.told = [], {}
        return [[found[number] for number in range(len(self._asks))] for found in told]

    def _packs(self) -> Iterator[Pack]:
        tokens, shared = self._tokens, len(self._tokens.prefix)
        givens = [{self._asks[number].given for number in own} for own in self._of]
        if self._passes:
            drafts = [list(map(list, sorted(own))) for own in givens]
            yield from trees(tokens.suffixes, shared, self._passes.chunk, drafts)
            return
        for query, own in enumerate(givens):
            for given in own - {each[:end] for each in own for end in range(len(each))}:
                yield whole(tokens, query, given)

    def _place(self, pack: Pack) -> _Run:
        child = pack.children()
        paths = {
            number: follow(child, rows[-1], self._asks[number].given)
            for query, rows in pack.rows.items()
            for number in self._of[query]
        }
        held = {n: path for n, path in paths.items() if len(path) > len(self._asks[n].given)}
        return _Run(pack, {number: path[-1] for number, path in held.items()})

    def _pass(
        self, run: _Run, reader: Reader | None = None, edit: Edit | None = None
    ) -> Float[Tensor, "ask vocabulary"]:
        rows, shared = list(run.rows.values()), run.pack.cached
        if self._passes is None:
            return plain_pass(self._bridge, run.pack, reader, edit)[0, rows].float()
        cache = fork(self._context)
        logits = self._passes.logits(run.pack, cache, rows, reader)
        run.keys = columns(cache, range(shared, shared + len(run.pack.ids)))
        return logits

    def _record(self, run: _Run, reader: Reader | None = None, keep: bool = False) -> None:
        outputs: list[Any] = []
        with ExitStack() as stack:
            for block in self._bridge.blocks if self._passes or keep else ():
                hook = block.register_forward_hook(lambda *c: outputs.append(_rows_of(c[-1])))
                stack.enter_context(hook)
            logits = self._pass(run, reader)
        run.outputs, run.told = outputs, self._tell(run.rows, logits)

    def _again(self, passes: Passes, run: _Run, edit: Edit) -> dict[int, Told]:
        changed = run.pack.after(edit.touched(run.pack))
        place = {row: index for index, row in enumerate(np.flatnonzero(changed).tolist())}
        rows = {number: place[row] for number, row in run.rows.items() if row in place}
        if not rows:
            return {}
        cache, first = fork(self._context), edit.first_layer
        if not changed.all():
            kept = columns(run.keys, np.flatnonzero(~changed).tolist())
            for layer, own in enumerate(kept.layers[first:], first):
                cache.update(own.keys, own.values, layer)
        skipping: AbstractContextManager[None] = nullcontext()
        if first:
            skipping = self._skipping(first, _rows_of(run.outputs[first - 1], list(place)))
        with skipping:
            logits = passes.edited(edit).logits(run.pack.only(changed), cache, list(rows.values()))
        return self._tell(rows, logits)

    def _skipping(self, count: int, output: Any) -> AbstractContextManager[None]:
        """The first blocks do no work. The bridge's own `start_at_layer` would still run them."""
        given: Callable[..., Any] = lambda *_, **__: output  # noqa: E731
        return swapped(dict.fromkeys(self._bridge.blocks[:count], given), over=True)

    def _tell(self, rows: dict[int, int], logits: Float[Tensor, "ask vocab"]) -> dict[int, Told]:
        options = [self._asks[number].options for number in rows]
        places = [place for place, own in enumerate(options) for _ in own]
        scores = iter(log_probs(logits, places, [token for own in options for token in own]))
        return {
            number: Told(best, [next(scores) for _ in own])
            for number, best, own in zip(rows, greedy(logits), options, strict=True)
        }


class _Watching:
    """A reader that takes other rows for each query's than the pack names."""

    def __init__(self, reader: Capture, pack: Pack) -> None:
        self.reader, self.pack = reader, pack
        self.reads_attention, self.reads_output = reader.reads_attention, reader.reads_output

    def __call__(self, pack: Pack) -> Any:
        return self.reader(self.pack)

    def reset(self) -> None:
        self.reader.reset()


def _rows_of(output: Any, rows: list[int] | slice = slice(None)) -> Any:
    """A block's output for some rows. Some architectures wrap it in a tuple, with the weights."""
    if torch.is_tensor(output):
        return output[:, rows]
    return (output[0][:, rows], *[None] * (len(output) - 1))
