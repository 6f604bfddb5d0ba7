"""The guard's runs of one query, by each route and with no say of the guard's own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interp.model.engine.architectures import Architecture
from interp.model.engine.bridge import Bridge
from interp.model.engine.caches import fork
from interp.model.engine.edits import Edit, MaskEdit
from interp.model.engine.memory import Chunk, explained
from interp.model.engine.packing import trees, whole
from interp.model.engine.passes import Kernels, Passes
from interp.model.engine.plain import plain_logits, plain_read
from interp.model.engine.reference import Logits
from interp.model.readers.capture import Capture
from interp.model.text.selection import Selection
from interp.model.text.tokens import Tokens


@dataclass
class TrialRun(ABC):
    bridge: Bridge
    architecture: Architecture
    tokens: Tokens

    @abstractmethod
    def logits(self) -> Logits:
        """At each token of the last query."""

    def can_block(self) -> bool:
        """Whether hiding the whole context changes the first query's residual."""
        alone = self.tokens.select([0])
        context = np.ones(len(alone.prefix), dtype=bool)
        layers = list(self.architecture.attention_layers)
        mask = MaskEdit(layers, None, keys=context, context=~context, query=True, answer=True)
        # The first layer nearly always shows it, at a small part of the cost.
        for layer in (layers[0], layers[-1]):
            blocked = self._residual(alone, layer, Edit(self.bridge, alone, [mask]))
            if not torch.allclose(blocked, self._residual(alone, layer, None), rtol=1e-5, atol=0):
                return True
        return False

    def _residual(self, alone: Tokens, layer: int, edit: Edit | None) -> Tensor:
        reader = Capture(self.bridge, Selection.after_prompts(alone, 0), ["resid_post"], [layer])
        self._read(alone, reader, edit, layer + 1)
        return reader.tensors()["resid_post"].float().cpu()

    @abstractmethod
    def _read(self, alone: Tokens, reader: Capture, edit: Edit | None, depth: int) -> None: ...


class PlainRun(TrialRun):
    def logits(self) -> Logits:
        query = len(self.tokens.suffixes) - 1
        pack = whole(self.tokens, query)
        return plain_logits(self.bridge, pack, pack.rows[query]).cpu()

    def _read(self, alone: Tokens, reader: Capture, edit: Edit | None, depth: int) -> None:
        plain_read(self.bridge, whole(alone, 0), reader, edit, depth)


@dataclass
class TreeRun(TrialRun):
    kernels: Kernels
    context: Any = None
    """Its keys and values, once it has been run."""

    def logits(self) -> Logits:
        passes, query = self._passes(None), len(self.tokens.suffixes) - 1
        packs = trees(self.tokens.suffixes, len(self.tokens.prefix), passes.chunk)
        pack = next(pack for pack in packs if query in pack.rows)
        with explained():
            if self.context is None:
                self.context = passes.context(self.tokens.prefix, None)
            return passes.logits(pack, fork(self.context), pack.rows[query]).cpu()

    def _read(self, alone: Tokens, reader: Capture, edit: Edit | None, depth: int) -> None:
        passes = self._passes(depth).edited(edit)
        (pack,) = trees(alone.suffixes, len(alone.prefix), passes.chunk)
        with explained():
            passes.run(pack, fork(self.context), reader)

    def _passes(self, depth: int | None) -> Passes:
        return Passes(self.bridge, self.architecture.windows[:depth], Chunk(), self.kernels)
