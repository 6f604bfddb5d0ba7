"""Where a study keeps its finished parts until it is whole."""

import shutil
import warnings
from dataclasses import replace
from pathlib import Path

from interp.errors import InterpError
from interp.experiments.study.settings import StudySettings
from interp.runs.data import RunData
from interp.runs.destination import contents, remove_if_empty
from interp.runs.folder import check_destination, read_run, write_run

_UNFINISHED = "unfinished"
"""Among a study's `inputs`: the key of the command that may go on with it."""


def check_out(settings: StudySettings) -> None:
    """Before the weights load, when it is not yet known whose an unfinished study is."""
    if settings.out is not None:
        check_destination(settings.out, settings.overwrite or _unfinished(settings.out) is not None)


class Progress:
    """The parts go to the store, and to `out` too unless that holds another run.

    Attributes:
        parts: Those that the same command finished earlier.
        may_replace: Whether the study may be saved over what `out` holds.
    """

    def __init__(self, settings: StudySettings, key: str) -> None:
        store, out = settings.store_folder(), settings.out
        self._key, self._copy = key, store / key if store else None
        stored, in_out = self._ours(self._copy), self._ours(out)
        self.parts = {
            name: part for run in (in_out, stored) if run for name, part in run.parts.items()
        }
        self.may_replace = settings.overwrite or in_out is not None
        self._folders = [self._copy] if self._copy else []
        if out is not None:
            check_destination(out, self.may_replace)
            if in_out or not out.exists() or not contents(out):
                self._folders.append(out)
                self.may_replace = True

    def marked(self, run: RunData) -> RunData:
        """The study, as one that the same command goes on with."""
        return replace(run, inputs=run.inputs | {_UNFINISHED: self._key})

    def save(self, run: RunData) -> None:
        """Drawing can wait for the end."""
        for folder in self._folders:
            try:
                write_run(self.marked(run), {}, folder, overwrite=True)
            except InterpError as error:
                warnings.warn(f"{error} The study goes on.", stacklevel=2)

    def clear(self) -> None:
        """Once the study is saved, or handed back."""
        if self._copy:
            shutil.rmtree(self._copy, ignore_errors=True)
            remove_if_empty(self._copy.parent)

    def _ours(self, folder: Path | None) -> RunData | None:
        run = _unfinished(folder) if folder else None
        return run if run and run.inputs[_UNFINISHED] == self._key else None


def _unfinished(folder: Path) -> RunData | None:
    try:
        run = read_run(folder)
    except InterpError:
        return None
    return run if _UNFINISHED in run.inputs else None
