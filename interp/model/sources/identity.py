"""What tells one model's results from another's."""

import hashlib
import json
from pathlib import Path

import torch

from interp.model.hooked import HookedModel
from interp.model.sources.origins import Origin

_MODEL_FILES = {".safetensors", ".bin", ".json", ".txt", ".model", ".jinja", ".py"}


def files_digest(origin: Origin) -> str:
    own = origin.revision or _folder_digest(Path(origin.name))
    return own + (files_digest(origin.base) if origin.base else "")


def _folder_digest(folder: Path) -> str:
    """By content: a checkpoint saved over another can keep its name, size and even its time."""
    total = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in _MODEL_FILES and path.is_file():
            with path.open("rb") as file:
                total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def weights_digest(model: HookedModel) -> str:
    """For a model in memory, which may have been edited since it was loaded."""
    config = json.dumps(model._config.to_dict(), sort_keys=True, default=str)
    total = hashlib.sha256((config + model.tokenizer.backend_tokenizer.to_str()).encode())
    for tensor in model.bridge.original_model.parameters():
        total.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
    return total.hexdigest()
