"""The experiments by name. The command line, `report`, `compare` and `study` all ask here.

An experiment is a package of three modules, each imported only when it is needed:

- `settings` has `COMMAND`, which describes its options.
- `run` has `run(model, settings)`, which measures and saves. Only this one may import torch.
- `report` has `draw(run)`. It may have `curves` and `MEASURES` for `compare`, and `answer` for
  `study`.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from interp.errors import InterpError
from interp.settings.base import Settings
from interp.settings.command import Command

if TYPE_CHECKING:
    from interp.outcome import Outcome
    from interp.report.parts import Report
    from interp.runs.data import RunData

EXPERIMENTS = {
    "layer-sim": "interp.experiments.layer_sim",
    "attention": "interp.experiments.attention",
    "probe": "interp.experiments.probe",
    "knockout": "interp.experiments.knockout",
    "patch": "interp.experiments.patch",
    "sweep": "interp.experiments.sweep",
    "study": "interp.experiments.study",
}

# Runs that have a report, but that no experiment of this name makes.
_OTHER_RUNS = {
    "sweep-plan": "interp.experiments.sweep",
    "compare": "interp.experiments.compare",
    "instructions-stats": "interp.instructions.describing",
    "instructions-train": "interp.instructions.training",
}


def command(name: str) -> Command:
    return import_module(f"{EXPERIMENTS[name]}.settings").COMMAND


def run(name: str, model: Any, settings: Settings) -> "Outcome":
    """Run an experiment on settings that are validated, and whose files are read."""
    return import_module(f"{EXPERIMENTS[name]}.run").run(model, settings)


def report_module(name: str) -> ModuleType:
    packages = EXPERIMENTS | _OTHER_RUNS
    if name not in packages:
        raise InterpError(f"This version cannot draw a {name!r} run. Upgrade to draw it.")
    return import_module(f"{packages[name]}.report")


def draw(run: "RunData") -> "Report":
    """The report of any run, with the model's accuracy where that was measured."""
    from interp.report.model_accuracy import with_model_accuracy

    report = report_module(run.command).draw(run)
    if "accuracy" in run.tables:
        return with_model_accuracy(report, run.tables["accuracy"])
    return report
