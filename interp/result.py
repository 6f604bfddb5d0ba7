"""What an experiment returns."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from plotly.graph_objects import Figure

from interp.dataset.episode import Episode
from interp.report.page import notebook_frame, render_page
from interp.report.reports import draw
from interp.runs.data import RunData
from interp.runs.folder import read_run, write_run


class Result:
    """An experiment's tables, arrays and figures. In Jupyter, it displays as its report."""

    def __init__(self, run: RunData) -> None:
        self._run = run

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Tidy tables by name, `summary` first."""
        return self._run.tables

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """NumPy arrays by name."""
        return self._run.arrays

    @property
    def episodes(self) -> list[Episode]:
        """The prompts: one episode per context."""
        return self._run.episodes

    @property
    def settings(self) -> dict[str, Any]:
        """Every option that the experiment ran with."""
        return self._run.settings

    @property
    def warnings(self) -> list[str]:
        """What to know before trusting the numbers."""
        return self._run.warnings

    def figures(self) -> dict[str, Figure]:
        """The report's Plotly figures by name."""
        sections = draw(self._run).sections
        return {each.name: each.body for each in sections if isinstance(each.body, Figure)}

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the run folder, whole or not at all. `overwrite` replaces only an earlier run."""
        path = Path(folder).expanduser()
        page = "<p>This report could not be drawn. The folder's tables are whole.</p>"
        try:
            page = render_page(self._run)
        finally:
            # A fault in a figure must not cost the numbers.
            write_run(self._run, page, path, overwrite)
        return path

    def _repr_html_(self) -> str:
        return notebook_frame(self._run)

    def __repr__(self) -> str:
        run = self._run
        return f"<Result of {run.command} on {run.model['name']}: {', '.join(run.tables)}>"


def open_run(folder: str | os.PathLike[str]) -> Result:
    """Open a saved run. This needs neither the model nor torch."""
    return Result(read_run(Path(folder).expanduser()))
