"""Which report belongs to which command."""

from collections.abc import Callable
from dataclasses import replace

from interp.errors import InterpError
from interp.experiments.attention import report as attention
from interp.experiments.compare import report as compare
from interp.experiments.knockout import report as knockout
from interp.experiments.layer_sim import report as layer_sim
from interp.experiments.patch import report as patch
from interp.experiments.probe import report as probe
from interp.experiments.study import report as study
from interp.experiments.sweep import report as sweep
from interp.instructions.describing import report as instructions_stats
from interp.instructions.training import report as instructions
from interp.report.parts import Report, Section
from interp.runs.data import RunData

_REPORTS: dict[str, Callable[[RunData], Report]] = {
    "layer-sim": layer_sim.draw,
    "attention": attention.draw,
    "probe": probe.draw,
    "knockout": knockout.draw,
    "patch": patch.draw,
    "sweep": sweep.draw,
    "sweep-plan": sweep.draw_plan,
    "instructions-stats": instructions_stats.draw,
    "instructions-train": instructions.draw,
    "study": lambda run: study.draw(run, draw),
    "compare": compare.draw,
}


def draw(run: RunData) -> Report:
    if run.command not in _REPORTS:
        raise InterpError(f"This version cannot draw a {run.command!r} run. Upgrade to draw it.")
    report = _REPORTS[run.command](run)
    return _with_accuracy(report, run) if "accuracy" in run.tables else report


def _with_accuracy(report: Report, run: RunData) -> Report:
    table = run.tables["accuracy"]
    names = table.filter(["run", "design", "kind"]).agg(" ".join, axis=1)
    shares = ", ".join(f"{n} {a:.0%}" for n, a in zip(names, table["accuracy"], strict=True))
    section = Section(
        "model-accuracy",
        "Can the model do the task?",
        table,
        "The share of these same queries whose greedy answer is exactly right, with a 95% "
        "interval where there are several contexts.",
    )
    return replace(
        report,
        findings=[*report.findings, f"The model's accuracy on these queries: {shares}."],
        sections=[*report.sections, section],
    )
