"""Where a model's weights go, and in which type."""

from typing import Any

import torch
from accelerate import dispatch_model

from interp.errors import InterpError

MPS_WARNING = (
    "TransformerLens holds Apple's MPS unsafe: it has given wrong numbers without an error. The "
    "guard found none on a short prompt. Confirm what you publish with device cpu."
)


def pick_device(choice: str) -> torch.device:
    if choice == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        device = torch.device(choice)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise InterpError(f"The device {choice!r} is not available here.") from None
    return device


def pick_dtype(choice: str, device: torch.device) -> torch.dtype | str:
    """The dtype to ask transformers for, whose `auto` is the checkpoint's."""
    if choice != "auto":
        return getattr(torch, choice)
    return torch.float32 if device.type == "cpu" else "auto"


def refuse_offloaded(name: str, model: torch.nn.Module) -> None:
    if any(parameter.is_meta for parameter in model.parameters()):
        raise InterpError(
            f"Some weights of {name} are offloaded, and the engine needs them all on their "
            "devices. Use a smaller dtype (bfloat16), more GPUs, or device cpu."
        )


def placed_like(model: Any, other: Any) -> Any:
    """`model` on the device of `other`, or spread over several as that is."""
    device = next(other.parameters()).device
    device_map = getattr(other, "hf_device_map", None)
    if device_map and len(set(device_map.values())) > 1:
        return dispatch_model(model, device_map, main_device=device)
    return model.to(device)
