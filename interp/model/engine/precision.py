"""Keeping a pass as exact as its model's dtype allows, whatever the device would choose."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from interp.model.engine.kernels import swapped

HALF = (torch.float16, torch.bfloat16)
_PRODUCTS = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)


def without_cudnn_attention() -> AbstractContextManager[Any]:
    """cuDNN plans anew for every shape, and is reported to go wrong under a mask."""
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(others)


@contextmanager
def as_recorded(device: torch.device) -> Iterator[None]:
    """A caller's autocast would compute in another dtype than the run records."""
    in_autocast = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(
        device.type
    )
    with without_cudnn_attention(), ExitStack() as stack:
        if in_autocast:
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def float32_scores(attentions: Sequence[nn.Module]) -> AbstractContextManager[None]:
    """For attention in half precision that is not fused, and so would round q·k.

    Where keys have a large bias, as in Qwen2, that rounding is larger than the scores' differences.
    """

    def forward(inner: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with _Float32Scores():
            return inner(*arguments, **options)

    return swapped({module: partial(forward, module.forward) for module in attentions}, over=True)


class _Float32Scores(TorchFunctionMode):
    """Attention multiplies head by head twice: queries by keys, and then weights by values."""

    def __init__(self) -> None:
        super().__init__()
        self._has_scores = False

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in _PRODUCTS or len(args) != 2 or args[1].ndim != 4:
            return function(*args, **kwargs or {})
        left, right = args
        if self._has_scores:
            return left.to(right.dtype) @ right
        self._has_scores = True
        return left.float() @ right.float()
