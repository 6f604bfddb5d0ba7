"""Study how language models compose skills in context.

The names in `__all__` are public and stay supported. They are imported on first use, so that
prompts and saved runs can be read without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interp.comparing.compare import compare
    from interp.dataset.episode import Episode
    from interp.dataset.tasks import task
    from interp.errors import InterpError
    from interp.experiments.attention import attention
    from interp.experiments.knockout import knockout
    from interp.experiments.layer_sim import layer_sim
    from interp.experiments.patch import patch
    from interp.experiments.probe import probe
    from interp.experiments.study import study
    from interp.experiments.sweep import sweep
    from interp.model.hooked import HookedModel
    from interp.model.interventions import Block, Patch, Steer
    from interp.model.loading import load
    from interp.result import Result, open_run

__all__ = [
    "Block",
    "Episode",
    "HookedModel",
    "InterpError",
    "Patch",
    "Result",
    "Steer",
    "attention",
    "compare",
    "knockout",
    "layer_sim",
    "load",
    "open_run",
    "patch",
    "probe",
    "study",
    "sweep",
    "task",
]

_HOMES = {
    "Block": "model.interventions",
    "Episode": "dataset.episode",
    "HookedModel": "model.hooked",
    "InterpError": "errors",
    "Patch": "model.interventions",
    "Result": "result",
    "Steer": "model.interventions",
    "attention": "experiments.attention",
    "compare": "comparing.compare",
    "knockout": "experiments.knockout",
    "layer_sim": "experiments.layer_sim",
    "load": "model.loading",
    "open_run": "result",
    "patch": "experiments.patch",
    "probe": "experiments.probe",
    "study": "experiments.study",
    "sweep": "experiments.sweep",
    "task": "dataset.tasks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'interp' has no attribute {name!r}")
    return getattr(import_module(f"interp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
