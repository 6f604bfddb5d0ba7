"""The two ways to run an episode's prompts, behind one interface.

A reader asks for hooks on each pass. The pass's `Pack` tells it which rows belong to which query,
so it works alike in both layouts. In both, the first keys are the shared context's tokens.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from transformers import DynamicCache

from interp.model.architectures import Architecture
from interp.model.packing import Pack, line, trees
from interp.model.tokens import Tokens
from interp.progress import progress

Hook = Callable[[Tensor], None]
Reader = Callable[[Pack], Iterable[tuple[torch.nn.Module, Hook]]]

# Tokens per pass. On a CPU, more only spills the attention scores out of the processor's cache.
CPU_CHUNK, GPU_CHUNK = 256, 1024


def device_of(bridge: Any) -> torch.device:
    return next(bridge.original_model.parameters()).device


def run_plain(bridge: Any, tokens: Tokens, depth: int, reader: Reader) -> None:
    """Run every prompt in full and alone, with no padding, through the first `depth` layers."""
    shared = len(tokens.prefix)
    for number, suffix in enumerate(progress(tokens.suffixes, label="Queries", unit="query")):
        ids = np.concatenate([tokens.prefix, suffix])
        pack = line(ids, rows={number: list(range(shared, len(ids)))})
        with _hooked(reader(pack)):
            bridge(_row(pack.ids, bridge), stop_at_layer=depth, use_cache=False)


def run_tree(
    bridge: Any,
    architecture: Architecture,
    tokens: Tokens,
    depth: int,
    reader: Reader,
    chunk: int | None = None,
) -> None:
    """Run the context once, then the queries in packs, through the first `depth` layers."""
    chunk = chunk or (CPU_CHUNK if device_of(bridge).type == "cpu" else GPU_CHUNK)
    windows = architecture.windows[:depth]

    def run(pack: Pack, cache: Any) -> None:
        masks = {window: _mask(pack, window, bridge) for window in set(windows)}
        with _hooked(reader(pack)), ExitStack() as stack:
            # The bridge takes one mask, so a layer with another window has its own swapped in.
            for block, window in zip(bridge.blocks, windows, strict=False):
                if window != windows[0]:
                    swap = _swap_mask(masks[window])
                    stack.enter_context(
                        block.attn.register_forward_pre_hook(swap, with_kwargs=True)
                    )
            bridge(
                _row(pack.ids, bridge),
                position_ids=_row(pack.positions, bridge),
                attention_mask=masks[windows[0]],
                past_key_values=cache,
                stop_at_layer=depth,
            )

    # Bare: a cache built from the config would evict the keys that fall outside a window.
    context = DynamicCache()
    with progress(label="Queries", unit="query", total=len(tokens.suffixes)) as bar:
        for start in range(0, len(tokens.prefix), chunk):
            run(line(tokens.prefix[start : start + chunk], start), context)
        for pack in trees(tokens.suffixes, len(tokens.prefix), chunk):
            run(pack, _fork(context))
            bar.update(len(pack.rows))


def _fork(cache: Any) -> Any:
    """A cache that shares the tensors of `cache` and grows apart from it, so none needs a crop."""
    fork = copy.copy(cache)
    fork.layers = [copy.copy(layer) for layer in cache.layers]
    return fork


def _row(values: np.ndarray, bridge: Any) -> Tensor:
    return torch.as_tensor(values, device=device_of(bridge))[None]


def _mask(pack: Pack, window: int | None, bridge: Any) -> Float[Tensor, "1 1 row key"]:
    """Additive, because eager attention adds a boolean mask as if it were numbers."""
    dtype = bridge.cfg.dtype
    hidden = _row(~pack.visible(window), bridge)[None]
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)


def _swap_mask(mask: Tensor) -> Callable[..., Any]:
    return lambda _module, args, kwargs: (args, {**kwargs, "attention_mask": mask})


@contextmanager
def _hooked(hooks: Iterable[tuple[torch.nn.Module, Hook]]) -> Iterator[None]:
    """Attach hooks for one pass. They are PyTorch's own, so a user's hooks stay as they are."""
    with ExitStack() as stack:
        for point, hook in hooks:
            stack.enter_context(point.register_forward_hook(lambda _m, _i, out, f=hook: f(out)))
        yield
