"""The same next-token predictions under many edits.

In the tree layout, an edit's pass starts at the first layer that it changes, from the residuals of
the unedited pass, and holds only the rows that it can reach.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.model.engine.bridge import Bridge
from interp.model.engine.caches import columns, fork
from interp.model.engine.calling import forward
from interp.model.engine.edits import Edit
from interp.model.engine.kernels import swapped
from interp.model.engine.logits import greedy, log_probs
from interp.model.engine.packing import Pack, follow, trees, whole
from interp.model.engine.passes import Hooks, Passes, Reader
from interp.model.engine.plain import plain_logits
from interp.model.engine.resolving import Changes
from interp.model.readers.capture import Capture
from interp.model.text.tokens import Tokens

T = TypeVar("T")


class Continuation(NamedTuple):
    """After a query's prompt and the tokens `given`, how likely is each of the `options`?"""

    query: int
    given: tuple[int, ...]
    options: tuple[int, ...] = ()


class Prediction(NamedTuple):
    best: int
    """The likeliest token of the whole vocabulary."""
    log_probs: list[float]
    """One for each of the continuation's options."""


Predictions = dict[int, Prediction]
"""By the continuation's number."""


@dataclass
class _Recording:
    """One pack, and what its unedited pass left."""

    pack: Pack
    rows: dict[int, int]
    """The row that predicts each continuation, by its number."""
    block_outputs: list[Any] = field(default_factory=list)
    keys: Any = None
    """A cache of the pack's own rows."""
    predictions: Predictions = field(default_factory=dict)


class Replay:
    """Get one from `Runner.replay`. `passes` and `context` are None in the plain layout."""

    def __init__(
        self,
        bridge: Bridge,
        passes: Passes | None,
        context: Any,
        tokens: Tokens,
        continuations: Sequence[Continuation],
        edit_for: Callable[[Changes], Edit | None],
    ) -> None:
        self._bridge, self._passes, self._context = bridge, passes, context
        self._tokens, self._continuations, self._edit_for = tokens, continuations, edit_for
        self._numbers_by_query: list[list[int]] = [[] for _ in tokens.suffixes]
        for number, continuation in enumerate(continuations):
            self._numbers_by_query[continuation.query].append(number)
        self._pack()

    def predict(self, interventions: Changes = ()) -> list[Prediction]:
        """One for each continuation."""
        edit = self._edit_for(interventions)
        return self._fit(lambda: self._predict(edit))

    def capture(
        self, sites: Sequence[str], layers: list[int]
    ) -> dict[str, Float[Tensor, "continuation layer ..."]]:
        """The activations at the token that makes each prediction."""
        return self._fit(lambda: self._capture(sites, layers))

    def lens(self, layers: list[int]) -> list[list[Prediction]]:
        """For each layer, what the model would predict if its later blocks were left out."""
        return self._fit(lambda: self._lens(layers))

    @torch.no_grad()
    def _fit(self, attempt: Callable[[], T]) -> T:
        return self._passes.fit(attempt, undo=self._pack) if self._passes else attempt()

    def _predict(self, edit: Edit | None) -> list[Prediction]:
        predictions: Predictions = {}
        for recording in self._recordings:
            if self._passes is None:
                predictions |= self._read_off(recording.rows, self._run(recording, edit=edit))
                continue
            if not recording.predictions:
                self._record(recording)
            predictions |= recording.predictions
            if edit:
                predictions |= self._run_changed_rows(self._passes, recording, edit)
        return self._in_order(predictions)

    def _capture(self, sites: Sequence[str], layers: list[int]) -> dict[str, Tensor]:
        tokens = self._tokens.select([continuation.query for continuation in self._continuations])
        reader = Capture(self._bridge, tokens, sites, layers, "last")
        for recording in self._recordings:
            rows = {number: [row] for number, row in recording.rows.items()}
            self._record(recording, _AtOtherRows(reader, replace(recording.pack, rows=rows)))
        return reader.tensors()

    def _lens(self, layers: list[int]) -> list[list[Prediction]]:
        by_layer: list[Predictions] = [{} for _ in layers]
        for recording in self._recordings:
            self._record(recording, for_lens=True)
            rows = list(recording.rows.values())
            for predictions, layer in zip(by_layer, layers, strict=True):
                residual = _rows_of(recording.block_outputs[layer], rows)
                # Through the model's own forward pass, which knows its norm, scale and cap.
                with self._skipping(len(self._bridge.blocks), residual):
                    logits = forward(self._bridge, recording.pack.ids[rows], use_cache=False)
                predictions |= self._read_off(recording.rows, logits[0].float())
            recording.block_outputs, recording.predictions = [], {}
        return [self._in_order(predictions) for predictions in by_layer]

    def _pack(self) -> None:
        recordings = [_Recording(pack, self._predicting_rows(pack)) for pack in self._packs()]
        self._recordings = [recording for recording in recordings if recording.rows]

    def _packs(self) -> Iterator[Pack]:
        tokens = self._tokens
        given_by_query = [
            {self._continuations[number].given for number in numbers}
            for numbers in self._numbers_by_query
        ]
        if self._passes:
            drafts = [[list(given) for given in sorted(givens)] for givens in given_by_query]
            yield from trees(tokens.suffixes, len(tokens.prefix), self._passes.chunk, drafts)
            return
        for query, givens in enumerate(given_by_query):
            # A sequence's pass also predicts every beginning of it.
            beginnings = {given[:length] for given in givens for length in range(len(given))}
            for given in givens - beginnings:
                yield whole(tokens, query, given)

    def _predicting_rows(self, pack: Pack) -> dict[int, int]:
        children, predicting = pack.children(), {}
        for query, rows in pack.rows.items():
            for number in self._numbers_by_query[query]:
                given = self._continuations[number].given
                path = follow(children, rows[-1], given)
                if len(path) > len(given):
                    predicting[number] = path[-1]
        return predicting

    def _run(
        self, recording: _Recording, reader: Reader | None = None, edit: Edit | None = None
    ) -> Float[Tensor, "continuation vocabulary"]:
        pack, rows = recording.pack, list(recording.rows.values())
        if self._passes is None:
            return plain_logits(self._bridge, pack, rows, edit, reader)
        cache = fork(self._context)
        logits = self._passes.logits(pack, cache, rows, reader)
        recording.keys = columns(cache, range(pack.cached, pack.cached + len(pack.ids)))
        return logits

    def _record(
        self, recording: _Recording, reader: Reader | None = None, for_lens: bool = False
    ) -> None:
        outputs: list[Any] = []

        def keep(_block: Any, _inputs: Any, output: Any) -> None:
            outputs.append(_rows_of(output))

        with ExitStack() as stack:
            if self._passes or for_lens:
                for block in self._bridge.blocks:
                    stack.enter_context(block.register_forward_hook(keep))
            logits = self._run(recording, reader)
        recording.block_outputs = outputs
        recording.predictions = self._read_off(recording.rows, logits)

    def _run_changed_rows(self, passes: Passes, recording: _Recording, edit: Edit) -> Predictions:
        pack, first = recording.pack, edit.first_layer
        changed = pack.after(edit.touched(pack))
        place = {row: index for index, row in enumerate(np.flatnonzero(changed).tolist())}
        rows = {number: place[row] for number, row in recording.rows.items() if row in place}
        if not rows:
            return {}
        cache = fork(self._context)
        if not changed.all():
            unchanged = columns(recording.keys, np.flatnonzero(~changed).tolist())
            for layer, kept in enumerate(unchanged.layers[first:], first):
                cache.update(kept.keys, kept.values, layer)
        residual = _rows_of(recording.block_outputs[first - 1], list(place)) if first else None
        with self._skipping(first, residual):
            logits = passes.edited(edit).logits(pack.only(changed), cache, list(rows.values()))
        return self._read_off(rows, logits)

    def _skipping(self, count: int, output: Any) -> AbstractContextManager[None]:
        """The first blocks do no work. The bridge's own `start_at_layer` would still run them."""

        def skip(*_arguments: Any, **_options: Any) -> Any:
            return output

        return swapped(dict.fromkeys(self._bridge.blocks[:count], skip), over=True)

    def _read_off(
        self, rows: dict[int, int], logits: Float[Tensor, "continuation vocabulary"]
    ) -> Predictions:
        options = [self._continuations[number].options for number in rows]
        places = [[place] * len(tokens) for place, tokens in enumerate(options)]
        predictions = map(Prediction, greedy(logits), log_probs(logits, places, options))
        return dict(zip(rows, predictions, strict=True))

    def _in_order(self, predictions: Predictions) -> list[Prediction]:
        return [predictions[number] for number in range(len(self._continuations))]


class _AtOtherRows:
    """A reader that takes other rows for each query's than the pack that runs names."""

    def __init__(self, reader: Capture, pack: Pack) -> None:
        self._reader, self._pack = reader, pack
        self.reads_attention, self.reads_output = reader.reads_attention, reader.reads_output

    def __call__(self, pack: Pack) -> Hooks:
        return self._reader(self._pack)

    def reset(self) -> None:
        self._reader.reset()


def _rows_of(output: Any, rows: list[int] | slice = slice(None)) -> Any:
    """A block's output for some rows. Some architectures wrap it in a tuple, with the weights."""
    if torch.is_tensor(output):
        return output[:, rows]
    residual, *extras = output
    return (residual[:, rows], *(None for _ in extras))
