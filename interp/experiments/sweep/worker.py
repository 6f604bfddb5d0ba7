"""What runs beside the model, in this process or on a cluster's worker.

Prompts come as arguments and rows go back as results, so a worker shares no disk with the client.
"""

import gc
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from interp.dataset.episode import Episode
from interp.errors import InterpError
from interp.model.engine.memory import explained
from interp.model.hooked import HookedModel
from interp.model.loading import pick_device, pick_dtype, prepare
from interp.model.sources.identity import files_digest, weights_digest
from interp.runs.store import Rows
from interp.settings.model import EngineSettings

Identity = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """One model of one sweep."""

    model: str | HookedModel
    engine: EngineSettings
    sweep: str
    """Unique to the sweep, so that a worker which outlives it looks at the files afresh."""


@dataclass(frozen=True)
class Failure:
    message: str


# A worker holds one model at a time, and runs one cell at a time whatever its threads.
_lock = threading.Lock()
_held: dict[Job, tuple[HookedModel, Identity]] = {}


def identify(job: Job) -> Identity:
    """Everything about the model that decides its answers. This loads no weights."""
    with _lock:
        return _open(job)[1]


def run_cell(job: Job, identity: Identity, episodes: Sequence[Episode]) -> Rows | Failure:
    with _lock:
        try:
            model, own = _open(job)
            if own != identity:
                differing = ", ".join(name for name in own if own[name] != identity[name])
                return Failure(f"This worker's model differs from the first's in {differing}.")
            with explained():
                return model._score(episodes, identity["layout"])
        except InterpError as error:
            return Failure(str(error))


def release() -> None:
    _held.clear()
    gc.collect()  # A bridge is full of cycles, and the next model may need its memory.
    torch.cuda.empty_cache()


def _open(job: Job) -> tuple[HookedModel, Identity]:
    if job not in _held:
        if _held:
            release()
        model = prepare(job.model, job.engine)
        dtype: Any
        if isinstance(job.model, HookedModel):
            weights, device, dtype = weights_digest(model), model.device, model.dtype
        else:
            weights = files_digest(model._origin)
            device = pick_device(job.engine.device)
            if (dtype := pick_dtype(job.engine.dtype, device)) == "auto":
                dtype = model._config.dtype or dtype
        layout, fallback = model._choose_layout(job.engine.layout)
        identity = {
            "weights": weights,
            "device": device.type,
            "dtype": str(dtype).removeprefix("torch."),
            **model._framing(),
            "layout": layout,
            "fallback": fallback,
        }
        _held[job] = model, identity
    return _held[job]
