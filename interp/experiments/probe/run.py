"""`probe`: whether a linear probe can read a query's kind, beside what could explain that away."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

import probes
from interp.dataset.catalogue import read_files
from interp.dataset.sampling.pools import FOLDS
from interp.errors import InterpError
from interp.experiments.probe import analysis as probing
from interp.experiments.probe.analysis import Samples
from interp.experiments.probe.designs import Designs, probe_designs
from interp.experiments.probe.settings import ProbeSettings
from interp.experiments.setup import Setup
from interp.model.hooked import HookedModel
from interp.model.loading import untrained
from interp.outcome import Outcome
from interp.progress import progress
from interp.result import Result
from interp.settings.base import takes
from interp.settings.model import DEFAULT_MODEL


@takes(ProbeSettings)
def probe(model: Any = DEFAULT_MODEL, **options: Any) -> Result:
    """Train a linear probe per layer to tell composite queries from simple ones, or all kinds.

    `model` comes from `interp.load`, or is anything that `interp.load` takes.
    """
    settings = read_files(ProbeSettings.of(**options))
    return Result(run(model, settings).data)


def run(model: Any, settings: ProbeSettings) -> Outcome:
    designs = probe_designs(settings)
    contexts = pd.DataFrame(
        [key for key, episodes in designs.episodes.items() for _ in episodes],
        columns=["design", "role"],
    ).reset_index(names="context_id")
    setup = Setup(model, settings, [each for group in designs.episodes.values() for each in group])
    if designs.left_out:
        setup.warn(f"The matched design is left out: {designs.left_out}.")
    if setup.own:
        contexts["unit"] = designs.unit
        _warn_of_folds(setup, designs)
    random = untrained(setup.model, settings.seed) if settings.baseline != "none" else None

    summaries: list[pd.DataFrame] = []
    heads, arrays = [], {}
    for design, rows in contexts.groupby("design", sort=False):
        numbers = {role: ids.tolist() for role, ids in rows.groupby("role")["context_id"]}
        study = _Study(setup, settings, design, numbers, designs.unit)
        summaries += study.layers(random)
        heads += [study.heads()] if settings.per_head else []
        arrays[f"pca_{design}"] = probing.principal_components(study.main[settings.site])
        arrays[f"weights_{design}"] = study.weights()
    tables = {"summary": pd.concat(summaries, ignore_index=True), "designs": contexts}
    if heads:
        tables["heads"] = pd.concat(heads, ignore_index=True)
    return setup.finish("probe", tables, arrays)


def _warn_of_folds(setup: Setup, designs: Designs) -> None:
    if designs.unit == "queries" and len(setup.episodes) > 1:
        setup.warn(
            "The folds hold out queries but not contexts, so the results speak for these "
            f"{len(setup.episodes)} contexts only. Holding contexts out needs {FOLDS} or more, "
            "each with queries of its own, in one fold."
        )
    folds = [query.fold for episode in setup.episodes for query in episode.queries]
    if repeats := folds.count(None):
        setup.warn(f"The probes leave out {repeats} of the {len(folds)} queries as repeats.")


class _Study:
    """One design's activations, and the probes on them."""

    def __init__(
        self,
        setup: Setup,
        settings: ProbeSettings,
        design: str,
        numbers: dict[str, list[int]],
        unit: str,
    ) -> None:
        self.setup, self.settings, self.design, self.numbers = setup, settings, design, numbers
        self.unit = unit
        self.main = self._capture("main", *(["z"] if settings.per_head else []))

    def layers(self, random: HookedModel | None) -> Iterator[pd.DataFrame]:
        """The rows of each curve."""
        target, site, setup = self.settings.target, self.settings.site, self.setup
        main, own = self.main[site], self.numbers["main"]
        questions = [target, *(["skill1", "skill2", "xor"] if self.design == "matched" else [])]
        found = {}
        for question in progress(questions, label=f"Probes, {self.design}", unit="probe"):
            found[question] = self._evaluate(main, question)
            yield self._rows(question, "model", probing.scores(found[question]))
        if self.design == "matched":
            both = probing.both_skills(main, found["skill1"], found["skill2"], self.settings.seed)
            yield self._rows("and", "model", both)

        prompts = [setup.episodes[n] for n in own], [setup.tokens[n] for n in own]
        baselines = {"token counts": probing.token_counts(*prompts, setup.own)}
        if setup.own:
            baselines["length"] = probing.lengths(*prompts)
        for name, features in baselines.items():
            once = probing.scores(self._evaluate(features, target))
            yield self._rows(target, name, once.iloc[[0] * len(setup.layers)])
        if random is not None:
            noise = self._capture("main", other=random)[site]
            for question in (each for each in questions if each in (target, "xor")):
                scores = probing.scores(self._evaluate(noise, question))
                yield self._rows(question, "random weights", scores)
        if "transfer" in self.numbers:
            other = self._capture("transfer")[site]
            yield self._rows(
                target, "transfer", probing.scores(self._evaluate(main, target, other))
            )

    def weights(self) -> Float[np.ndarray, "layer row feature"]:
        """Each layer's probe, fitted on all folds, as it applies to raw activations."""
        settings = self.settings
        asked = self.main[settings.site].asked(settings.target, self.design == "matched")
        fit = partial(probes.fit, labels=asked["labels"], groups=asked["folds"])
        each = [fit(x, method=settings.method) for x in asked["x"].swapaxes(0, 1)]
        return np.stack([probe.weights / probe.scale for probe in each]).astype("float32")

    def heads(self) -> pd.DataFrame:
        """A probe on each head's `z`, with p-values corrected over all heads of all layers."""
        z, count = self.main["z"], self.setup.model.bridge.cfg.n_heads
        apart = z.x.reshape(len(z.x), len(self.setup.layers) * count, -1)
        each = Samples(apart, z.kinds, z.folds, z.contexts)
        scores = probing.scores(self._evaluate(each, self.settings.target))
        places = pd.MultiIndex.from_product(
            [[self.design], self.setup.layers, range(count)], names=["design", "layer", "head"]
        )
        return scores.set_index(places).reset_index()

    def _capture(
        self, role: str, *more: str, other: HookedModel | None = None
    ) -> dict[str, Samples]:
        setup, numbers = self.setup, self.numbers[role]
        sites = list(dict.fromkeys([self.settings.site, *more]))
        parts: dict[str, list[np.ndarray]] = {site: [] for site in sites}
        for number in progress(numbers, label=f"Contexts, {self.design}", unit="context"):
            found = setup.capture(number, sites, other)
            for site in sites:
                parts[site].append(found[site].flatten(2).float().cpu().numpy())
        episodes = [setup.episodes[number] for number in numbers]
        return {site: Samples.of(episodes, np.concatenate(parts[site])).centred() for site in sites}

    def _evaluate(
        self, samples: Samples, question: str, other: Samples | None = None
    ) -> probes.Evaluation:
        matched = self.design == "matched"
        arguments: dict[str, Any] = samples.asked(question, matched)
        if other is not None:
            arguments |= {f"test_{k}": value for k, value in other.asked(question, matched).items()}
        if self.unit == "queries":
            del arguments["contexts"]
        try:
            return probes.evaluate(
                **arguments,
                method=self.settings.method,
                permutations=self.settings.permutations,
                seed=self.settings.seed,
            )
        except ValueError as error:
            raise InterpError(f"Cannot fit probes to so few queries. {error}") from error

    def _rows(self, question: str, features: str, scores: pd.DataFrame) -> pd.DataFrame:
        names = {"design": self.design, "probe": question, "features": features}
        labels = pd.DataFrame({**names, "layer": self.setup.layers})
        return labels.join(scores.reset_index(drop=True))
