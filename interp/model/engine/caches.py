"""Views of a transformers key/value cache."""

import copy
from collections.abc import Sequence
from typing import Any

import torch


def fork(cache: Any) -> Any:
    """A cache that shares the tensors of `cache` and grows apart from it, so none needs a crop."""
    twin = copy.copy(cache)
    twin.layers = [copy.copy(layer) for layer in cache.layers]
    return twin


def columns(cache: Any, chosen: Sequence[int]) -> Any:
    """A cache of some of the tokens of `cache`."""
    twin, kept = fork(cache), torch.tensor(chosen, dtype=torch.long)
    for layer in twin.layers:
        layer.keys, layer.values = layer.keys[:, :, kept], layer.values[:, :, kept]
    return twin
