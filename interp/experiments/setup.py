"""What every experiment does first and last."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp.dataset.catalogue import definition
from interp.dataset.episode import Episode
from interp.dataset.files.own_prompts import doubts
from interp.dataset.tasks.definition import COMPOSITE
from interp.model.engine.passes import Reader
from interp.model.engine.scoring import Scoring
from interp.model.hooked import HookedModel
from interp.model.loading import prepare
from interp.model.readers.capture import Capture
from interp.model.text.tokens import token_spans
from interp.outcome import Outcome, deliver
from interp.runs.data import RunData, library_versions
from interp.runs.folder import check_destination
from interp.settings.experiments import CausalSettings, InsideSettings
from interp.stats import accuracy

# Below this accuracy on composite queries, a report warns.
_CAN_DO = 0.25


class Setup:
    """An experiment's model and prompts, checked against each other before any weights load."""

    def __init__(
        self, model: Any, settings: InsideSettings | CausalSettings, episodes: Sequence[Episode]
    ) -> None:
        if settings.out is not None:
            check_destination(settings.out, settings.overwrite)
        self.model = prepare(model, settings)
        self.settings, self.episodes = settings, list(episodes)
        self.own = settings.prompts is not None
        """Whether the prompts are the user's, and not a task's."""
        self.skills = {} if self.own else definition(settings.task).skills
        self.layers = settings.pick(self.model.n_layers)
        if self.own:  # Refuses an overlong prompt before thousands of them are tokenised.
            for each in episodes:
                longest = max(each.queries, key=lambda query: len(query.text))
                self.model._tokenise(replace(each, queries=(longest,)))
        self.tokens = [self.model._tokenise(episode) for episode in episodes]
        self.layout, fallback = self.model._choose_layout(settings.layout)
        scorable = [query.scorable for episode in episodes for query in episode.queries]
        self._replies = [
            self.model._replies(episode, tokens, every_candidate=False)
            for episode, tokens in zip(episodes, self.tokens, strict=True)
            if settings.score and any(scorable)
        ]
        self._scoring: Scoring | None = None
        self.warnings: list[str] = []
        if fallback:
            self.warn(fallback)
        for doubt in doubts(episodes) if self.own else ():
            self.warn(doubt)
        answered = any(query.answers for episode in episodes for query in episode.queries)
        expected = settings.score and (answered or "score" in settings.model_fields_set)
        if expected and not all(scorable):
            self.warn(
                f"{scorable.count(False)} of the {len(scorable)} queries are not scored: they "
                "have no answer, or one of several lines."
            )

    @property
    def rounding(self) -> float:
        """The relative step between neighbouring numbers of the model's dtype."""
        return torch.finfo(self.model.dtype).eps

    def read(self, context: int, reader: Reader, depth: int) -> None:
        """Run one of the episodes past a reader, and score its queries in the same passes."""
        if not self._replies:
            self.model._run(self.tokens[context], depth, reader, self.layout)
            return
        self._scoring = self._scoring or self.model._scoring(self.layout)
        self._scoring.add(context, self.tokens[context], self._replies[context], reader)

    def capture(
        self, context: int, sites: Sequence[str], other: HookedModel | None = None
    ) -> dict[str, Float[Tensor, "query layer ..."]]:
        """One episode's activations, in the experiment's model or, unscored, in an `other`."""
        tokens, depth = self.tokens[context], self.layers[-1] + 1
        bridge = (other or self.model).bridge
        reader = Capture(bridge, tokens, sites, self.layers, self.settings.position)
        if other:
            other._run(tokens, depth, reader, self.layout)
        else:
            self.read(context, reader, depth)
        return reader.tensors()

    def check_answers(self, every_candidate: bool) -> None:
        """Refuse answers that do not fit in the model, where the experiment scores them itself."""
        for episode, tokens in zip(self.episodes, self.tokens, strict=True):
            self.model._replies(episode, tokens, every_candidate)

    def warn_of_missed_spans(self, consequence: str) -> None:
        missed = []
        for episode, tokens in zip(self.episodes, self.tokens, strict=True) if self.own else ():
            reached = {span.example for span in token_spans(episode, tokens.prefix_bounds) if span}
            missed += [
                episode.context[s.start : s.end] for s in episode.spans if s.example not in reached
            ]
        if missed:
            self.warn(
                f"No token starts in {len(missed)} of the spans, such as {missed[0]!r:.40}, so "
                f"they {consequence}."
            )

    def warn(self, message: str) -> None:
        """Tell the user now, and again in the report."""
        self.warnings.append(message)
        warnings.warn(message, stacklevel=3)

    def _accuracy(self, scoring: Scoring, designs: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
        answers = pd.DataFrame([row for row in scoring.records() if row["correct"] is not None])
        if self.own:
            table = accuracy(answers, ["kind"])
            if len(weak := table[table["accuracy"] < _CAN_DO]):
                self.warn(
                    f"The model gets under {_CAN_DO:.0%} right of the queries of kind "
                    f"{', '.join(weak['kind'])}. These measurements describe a model that mostly "
                    "cannot answer them."
                )
            return {"accuracy": table, "answers": answers}
        labelled, by = answers, ["kind"]
        if designs is not None:
            labelled, by = answers.merge(designs.query("role == 'main'")), ["design", "kind"]
        table = accuracy(labelled, by)
        for row in table[(table["kind"] == COMPOSITE) & (table["accuracy"] < _CAN_DO)].itertuples():
            where = "" if designs is None else f" of the {row.design} design"
            self.warn(
                f"The model gets {row.accuracy:.0%} of the composite queries{where} right. These "
                "measurements describe a model that mostly cannot do the task."
            )
        return {"accuracy": table, "answers": answers}

    def finish(
        self, command: str, tables: dict[str, pd.DataFrame], arrays: dict[str, np.ndarray]
    ) -> Outcome:
        """The result, which is saved if the settings name a folder."""
        model, settings = self.model, self.settings
        if self._scoring:
            tables = tables | self._accuracy(self._scoring, tables.get("designs"))
        run = RunData(
            command=command,
            settings=settings.recorded() | {"model": model.name} | model._frame.options,
            model=model._facts(),
            skills=self.skills,
            layout=self.layout,
            versions=library_versions(),
            warnings=self.warnings,
            episodes=self.episodes,
            tables=tables,
            arrays={"layers": np.array(self.layers), **arrays},
        )
        return deliver(run, settings)
