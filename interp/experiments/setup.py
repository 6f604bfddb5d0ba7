"""What every experiment does first and last."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from interp.dataset.catalogue import definition, overlap_warnings
from interp.dataset.episode import Episode
from interp.dataset.files.own_prompts import doubts
from interp.experiments.accuracy import (
    accuracy_tables,
    weak_composite_warnings,
    weak_kinds_warnings,
)
from interp.model.engine.decoding import Decoder
from interp.model.loading import prepare
from interp.model.sources.devices import MPS_WARNING
from interp.model.text.tokens import token_spans
from interp.outcome import Outcome, deliver
from interp.runs.data import RunData, library_versions
from interp.runs.folder import check_destination
from interp.settings.experiments import CausalSettings, InsideSettings


class Setup:
    """An experiment's model and prompts, checked against each other before any weights load."""

    def __init__(
        self, model: Any, settings: InsideSettings | CausalSettings, episodes: Sequence[Episode]
    ) -> None:
        if settings.out is not None:
            check_destination(settings.out, settings.overwrite)
        self.model = prepare(model, settings)
        self.settings, self.episodes = settings, list(episodes)
        self.own_prompts = settings.prompts is not None
        """Whether the prompts are the user's, and not a task's."""
        self.skills = {} if self.own_prompts else definition(settings.task).skills
        self.layers = settings.pick(self.model.n_layers)
        self.warnings: list[str] = []
        self._decoder: Decoder | None = None

        if settings.needs_attention:
            self._keep_to_attention_layers()
        if self.own_prompts:
            self._refuse_overlong_prompts()
        self.runner = self.model.runner(episodes, settings.layout, self.warn)
        self.runner.check_position(settings.position)
        self._queries = [query for episode in episodes for query in episode.queries]
        self._scores = settings.score and any(query.scorable for query in self._queries)
        if self._scores:
            self.runner.check_answers()

        if self.own_prompts:
            cautions = list(doubts(episodes))
        else:
            cautions = overlap_warnings(definition(settings.task), episodes)
        for caution in cautions:
            self.warn(caution)
        self._warn_of_unscored_queries()

    def decoder(self) -> Decoder | None:
        """For the runner's `read` and `capture`, so that `finish` can report the accuracy."""
        if self._scores and self._decoder is None:
            self._decoder = self.runner.decoder()
        return self._decoder

    def warn(self, message: str) -> None:
        """Tell the user now, and again in the report."""
        self.warnings.append(message)
        warnings.warn(message, stacklevel=3)

    def warn_of_missed_spans(self, consequence: str) -> None:
        """A user's span may be too short to hold the start of any token."""
        if not self.own_prompts:
            return
        missed = []
        for episode, tokens in zip(self.episodes, self.runner.tokens, strict=True):
            reached = {span.example for span in token_spans(episode, tokens.prefix_bounds) if span}
            for span in episode.spans:
                if span.example not in reached:
                    missed.append(episode.context[span.start : span.end])
        if missed:
            self.warn(
                f"No token starts in {len(missed)} of the spans, such as {missed[0]!r:.40}, so "
                f"they {consequence}."
            )

    def finish(
        self, command: str, tables: dict[str, pd.DataFrame], arrays: dict[str, np.ndarray]
    ) -> Outcome:
        """The result, which is saved if the settings name a folder."""
        model, settings = self.model, self.settings
        if self._decoder:
            tables = tables | self._accuracy(self._decoder, tables.get("designs"))
        if model.device.type == "mps":
            self.warnings.append(MPS_WARNING)
        run = RunData(
            command=command,
            settings=settings.recorded() | {"model": model.name} | model.info.frame.options,
            model=model.record(),
            skills=self.skills,
            layout=self.runner.layout,
            versions=library_versions(),
            warnings=self.warnings,
            episodes=self.episodes,
            tables=tables,
            arrays={"layers": np.array(self.layers), **arrays},
        )
        return deliver(run, settings)

    def _keep_to_attention_layers(self) -> None:
        architecture = self.model.info.architecture
        self.layers = architecture.with_attention(self.layers, self.settings.layers)
        others = architecture.n_layers - len(architecture.attention_layers)
        if others:
            self.warn(
                f"{others} of the {architecture.n_layers} layers have no attention and are left "
                "out. They still carry the context to the query, unseen and unblocked."
            )

    def _refuse_overlong_prompts(self) -> None:
        """By each context's longest query, before thousands of prompts are tokenised."""
        for episode in self.episodes:
            longest = max(episode.queries, key=lambda query: len(query.text))
            self.model.info.tokenise(replace(episode, queries=(longest,)))

    def _warn_of_unscored_queries(self) -> None:
        has_answers = any(query.answers for query in self._queries)
        asked_for = "score" in self.settings.model_fields_set
        unscored = sum(not query.scorable for query in self._queries)
        if unscored and self.settings.score and (has_answers or asked_for):
            self.warn(
                f"{unscored} of the {len(self._queries)} queries are not scored: they "
                "have no answer, or one of several lines."
            )

    def _accuracy(self, decoder: Decoder, designs: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
        tables = accuracy_tables(decoder.finish(), None if self.own_prompts else designs)
        warnings_of = weak_kinds_warnings if self.own_prompts else weak_composite_warnings
        for warning in warnings_of(tables["accuracy"]):
            self.warn(warning)
        return tables
