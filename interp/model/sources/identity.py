"""What tells one model's results from another's."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch

from interp.model.sources.origins import Origin

_MODEL_FILES = {".safetensors", ".bin", ".json", ".txt", ".model", ".jinja", ".py"}


def files_digest(origin: Origin) -> str:
    """The commit of a model on the hub, or a hash of a folder. An adapter's ends in its base's."""
    digest = origin.revision or _folder_digest(Path(origin.name))
    return digest + files_digest(origin.base) if origin.base else digest


def _folder_digest(folder: Path) -> str:
    """By content: a checkpoint saved over another can keep its name, size and even its time."""
    total = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in _MODEL_FILES and path.is_file():
            with path.open("rb") as file:
                total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def weights_digest(config: Any, tokenizer: Any, model: torch.nn.Module) -> str:
    """For a model in memory, which may have been edited since it was loaded."""
    settings = json.dumps(config.to_dict(), sort_keys=True, default=str)
    total = hashlib.sha256((settings + tokenizer.backend_tokenizer.to_str()).encode())
    for tensor in model.parameters():
        total.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()
