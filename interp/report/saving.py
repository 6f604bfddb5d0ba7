"""Drawing a run into its folder: the report, its parts' reports, and figure files."""

from collections.abc import Sequence
from pathlib import Path

from interp.errors import InterpError
from interp.registry import draw
from interp.report.export import figure_files
from interp.report.page import render_page
from interp.runs.data import RunData
from interp.runs.figure_files import write_figures


def pages(run: RunData) -> dict[str, str]:
    """The run's page under the name "", and each part's under its name."""
    return {name: render_page(each) for name, each in {"": run, **run.parts}.items()}


def export_figures(run: RunData, folder: Path, formats: Sequence[str]) -> None:
    """Add figure files to a run that is saved already, so that no failure here can cost it."""
    try:
        for files in figure_files(run, draw(run), formats):
            write_figures(files, folder)
    except Exception as error:  # A browser fails in many ways.
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")
        raise InterpError(
            f"The run is saved in {folder}, but its figures could not be exported: {cause}. "
            "Try again with interp-run report --figures."
        ) from error
