"""Telling a user's hooks from those that the libraries add as they run."""

from typing import Any

import torch

_LIBRARIES = ("accelerate", "torch", "transformer_lens", "transformers")
# Some architectures' bridges come with hooks from here. TransformerLens's caching hooks do not.
_BUILT_IN = "transformer_lens.model_bridge.component_setup"


def has_hooks(bridge: Any) -> bool:
    added = (each.user_hook for point in bridge.hook_dict.values() for each in point.fwd_hooks)
    return any(_home(hook) != _BUILT_IN for hook in added) or has_torch_hooks(bridge.original_model)


def has_torch_hooks(model: torch.nn.Module) -> bool:
    return any(
        _home(hook).partition(".")[0] not in _LIBRARIES
        for module in model.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )


def _home(hook: Any) -> str:
    return str(getattr(getattr(hook, "func", hook), "__module__", None))
