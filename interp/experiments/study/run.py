"""`study`: the other experiments on one loaded model, as answers to five questions."""

import warnings
from dataclasses import replace
from typing import Any

import pandas as pd

from interp import registry
from interp.dataset.catalogue import definition, read_files
from interp.dataset.tasks.definition import COMPOSITE
from interp.errors import InterpError
from interp.experiments.study.parts import ACCURACY, experiment_of, study_parts
from interp.experiments.study.questions import answer
from interp.experiments.study.settings import StudySettings
from interp.model.hooked import HookedModel
from interp.model.loading import prepare
from interp.outcome import Outcome, deliver
from interp.progress import announce
from interp.result import Result
from interp.runs.data import RunData, library_versions
from interp.runs.folder import check_destination, write_run
from interp.settings.base import takes
from interp.settings.layers import pick_layers
from interp.settings.model import DEFAULT_MODEL, LoadSettings
from interp.settings.sites import site_layers

_NOT_REACHED = "The study was stopped before this part ended."


@takes(StudySettings)
def study(model: Any = DEFAULT_MODEL, **options: Any) -> Result:
    """Measure accuracy, probes, similarity, attention and knockout, with one model load.

    `model` comes from `interp.load`, or is anything that `interp.load` takes. Each part is a run
    of its own command, in the result's `parts`. A part that fails is listed in
    `tables["summary"]` and in the warnings, and the others finish.
    """
    settings = read_files(StudySettings.of(**options))
    return Result(run(model, settings).data)


def run(model: Any, settings: StudySettings) -> Outcome:
    skills = definition(settings.task).skills
    if settings.out is not None:
        check_destination(settings.out, settings.overwrite)
    prepared = prepare(model, settings)
    pick_layers(settings.layers, prepared.n_layers)
    if settings.site is not None:
        site_layers([settings.site], settings.layers, prepared.n_layers)
    found = _Study(prepared, settings, skills)
    for number, part in enumerate(settings.parts, 1):
        announce(f"Part {number} of {len(settings.parts)}: {part}")
        found.add(part)
        if settings.out is not None and found.parts:
            # Not even a killed process loses a finished part. Drawing can wait for the end.
            write_run(found.run(), {}, settings.out, settings.overwrite)
            settings = settings.model_copy(update={"overwrite": True})
    if not found.parts:
        raise InterpError(f"Every part failed. The first: {found.errors[settings.parts[0]]}")
    return deliver(found.run(), settings)


class _Study:
    def __init__(self, model: HookedModel, settings: StudySettings, skills: dict[str, str]) -> None:
        self._layout, _ = model._choose_layout(settings.layout)
        self._model, self._settings, self._skills = model._loaded(), settings, skills
        self._recorded = (
            settings.model_dump(mode="json") | {"model": model.name} | model._frame.options
        )
        self.parts: dict[str, RunData] = {}
        self.errors = dict.fromkeys(settings.parts, _NOT_REACHED)
        self._answers: dict[str, str] = {}

    def add(self, part: str) -> None:
        more = {"query_kind": [COMPOSITE, *self._skills]} if part == ACCURACY else {}
        settings = self._settings.of_part(part, **more)
        # A part is handed a loaded model, and would not record how that was loaded.
        loading = {name: self._recorded[name] for name in LoadSettings.model_fields}
        try:
            run = registry.run(experiment_of(part), self._model, settings).data
            self.parts[part] = replace(run, settings=run.settings | loading)
            self._answers[part], self.errors[part] = answer(part, run, self._skills), ""
        except Exception as error:  # Whatever it is, such as too little memory, the rest may work.
            kind = "" if isinstance(error, InterpError) else f"{type(error).__name__}: "
            self.errors[part] = kind + " ".join(str(error).split())
            warnings.warn(f"The part {part} failed. {self.errors[part]}", stacklevel=3)

    def run(self) -> RunData:
        summary = pd.DataFrame(
            {"question": study_parts()[part].question, "part": part}
            | {"answer": self._answers.get(part, ""), "error": error}
            for part, error in self.errors.items()
        )
        said: dict[str, list[str]] = {}
        for part, error in self.errors.items():
            own = self.parts[part].warnings if part in self.parts else []
            for message in [*own, *([error] if error else [])]:
                said.setdefault(message, []).append(part)
        return RunData(
            command="study",
            settings=self._recorded,
            model=self._model._facts(),
            skills=self._skills,
            layout=self._layout,
            versions=library_versions(),
            warnings=[f"{', '.join(parts)}: {message}" for message, parts in said.items()],
            episodes=[],
            tables={"summary": summary},
            arrays={},
            parts=dict(self.parts),
        )
