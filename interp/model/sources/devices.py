"""Where a model's weights go, and in which type."""

import torch

from interp.errors import InterpError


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
