"""Going on with smaller passes when a device runs out of memory."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from interp.errors import InterpError, out_of_memory

T = TypeVar("T")

# Tokens per pass. On a CPU, more only spills the attention scores out of the processor's cache.
CPU_CHUNK, GPU_CHUNK = 256, 1024
# At this size a pack holds one query.
_SMALLEST = 4
_ADVICE = "a smaller dtype (bfloat16), device_map auto on several GPUs, or a larger device"
_NO_ROOM = (
    f"Out of memory, even for one query. Use fewer examples (k, kc), queries or layers, {_ADVICE}."
)
NO_ROOM_FOR_WEIGHTS = f"Out of memory while loading the weights. Use {_ADVICE}."


class OutOfMemory(InterpError):
    """It says nothing against the model or the engine."""


@contextmanager
def explained(message: str = _NO_ROOM) -> Iterator[None]:
    """For work that cannot be made smaller."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        raise OutOfMemory(message) from None


class Chunk:
    """A model's tokens per pass. It stays at a size that has worked."""

    def __init__(self) -> None:
        self._halvings = 0

    def size(self, device: torch.device) -> int:
        return (CPU_CHUNK if device.type == "cpu" else GPU_CHUNK) >> self._halvings

    def fit(self, device: torch.device, attempt: Callable[[], T], undo: Callable[[], None]) -> T:
        """`attempt`, again and again with half the chunk, each time after `undo`."""
        before = self._halvings
        while True:
            try:
                if self._halvings > before:
                    undo()
                result = attempt()
                break
            except (MemoryError, RuntimeError) as error:
                if not out_of_memory(error):
                    raise
            # Outside the handler, whose traceback holds the tensors of the failed pass.
            gc.collect()
            torch.cuda.empty_cache()
            if self.size(device) <= _SMALLEST:
                self._halvings = before
                raise OutOfMemory(_NO_ROOM)
            self._halvings += 1
        if self._halvings > before:
            times = 1 << self._halvings
            warnings.warn(
                f"Out of memory: going on with 1/{times} of the usual tokens per pass.",
                stacklevel=2,
            )
        return result
