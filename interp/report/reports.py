"""Which report belongs to which command."""

from interp.errors import InterpError
from interp.report import attention, layer_sim, probe
from interp.report.parts import Report
from interp.runs.data import RunData

_REPORTS = {"layer-sim": layer_sim.draw, "attention": attention.draw, "probe": probe.draw}


def draw(run: RunData) -> Report:
    if run.command not in _REPORTS:
        raise InterpError(f"This version cannot draw a {run.command!r} run. Upgrade to draw it.")
    return _REPORTS[run.command](run)
