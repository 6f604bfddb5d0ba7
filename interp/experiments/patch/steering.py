"""The directions that `patch` adds to its targets."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

import probes
from interp.errors import InterpError
from interp.experiments.patch.settings import PatchSettings
from interp.model.engine.edits import Write
from interp.model.hooked import HookedModel
from interp.runs.folder import read_run
from interp.settings.layers import pick_layers

Spans = dict[int, Float[np.ndarray, "row feature"]]
"""For each layer, the directions that its probe reads."""


def read_probes(settings: PatchSettings, model: HookedModel, layers: list[int]) -> Spans | None:
    if (path := settings.probe) is None:
        return None
    if path.is_dir():
        spans = _of_run(path, settings, model)
    elif not path.is_file():
        raise InterpError(f"There is no probe at {path}.")
    elif settings.probe_layer is None:
        raise InterpError("A probe file does not say its layer or site: give probe_layer and site.")
    else:
        try:
            probe = probes.Probe.load(path)
        except (OSError, ValueError) as error:
            raise InterpError(str(error)) from None
        spans = {pick_layers(settings.probe_layer, model.n_layers)[0]: probe.weights / probe.scale}
    if not (spans := {layer: rows for layer, rows in spans.items() if layer in layers}):
        raise InterpError(f"{path} has no probe for any of the layers {settings.layers}.")
    return spans


def _of_run(folder: Path, settings: PatchSettings, model: HookedModel) -> Spans:
    run = read_run(folder)
    # The matched design comes last. Its probes cannot be reading the query's tokens.
    names = sorted(
        (n for n in run.arrays if n.startswith("weights_")), key="weights_matched".__eq__
    )
    if run.command != "probe" or not names:
        raise InterpError(f"{folder} holds no probes: give a folder that probe saved.")
    if settings.probe_layer is not None:
        raise InterpError("A probe run knows its layers: choose among them with layers.")
    facts = model._origin.facts()
    for what, theirs, ours in [
        ("model", run.model["name"], model.name),
        *((name, run.model.get(name), facts.get(name)) for name in ("revision", "base_revision")),
        ("position", run.settings["position"], settings.position),
        ("site", run.settings["site"], settings.site),
    ]:
        if theirs != ours:
            raise InterpError(f"These probes were fitted on the {what} {theirs}, not {ours}.")
    return dict(zip(run.arrays["layers"].tolist(), run.arrays[names[-1]], strict=True))


class Steering:
    """Learns each direction's mean difference, source less target, from every context first."""

    def __init__(self, settings: PatchSettings, layers: list[int], spans: Spans | None) -> None:
        self._settings, self._layers, self._spans = settings, layers, spans
        self._sums: dict[str, dict[int, tuple[Tensor, int]]] = {}

    def add(
        self, context: int, directions: Sequence[str], gaps: Float[Tensor, "pair layer feature"]
    ) -> None:
        for rows in (self._spans or {}).values():
            if rows.shape[1] != gaps.shape[2]:
                raise InterpError(
                    f"The probe reads {rows.shape[1]} features, and {self._settings.site} has "
                    f"{gaps.shape[2]}."
                )
        for direction in dict.fromkeys(directions):
            own = gaps[[each == direction for each in directions]]
            self._sums.setdefault(direction, {})[context] = own.sum(dim=0), len(own)

    @property
    def holds_out(self) -> bool:
        return all(len(sums) > 1 for sums in self._sums.values())

    def writes(self, context: int, directions: Sequence[str]) -> Iterator[tuple[str, Write]]:
        """For each layer, the direction and then a random one of equal norm, by name."""
        settings = self._settings
        means = {each: self._mean(each, context) for each in set(directions)}
        for index, layer in enumerate(self._layers):
            vectors, name = torch.stack([means[d][index] for d in directions]), "mean difference"
            if self._spans is not None:
                if layer not in self._spans:
                    continue
                vectors, name = _within(vectors, self._spans[layer]), "probe"
            chance = np.random.default_rng([settings.seed, context, layer])
            noise = torch.as_tensor(chance.normal(size=vectors.shape[1]), dtype=torch.float32)
            random = vectors.norm(dim=1, keepdim=True) * noise / noise.norm()
            for each, values in ((name, vectors), ("random", random)):
                yield each, Write(settings.site, layer, settings.strength * values, add=True)

    def _mean(self, direction: str, context: int) -> Float[Tensor, "layer feature"]:
        """Of the other contexts, so that it carries nothing of the very words that it steers."""
        sums = self._sums[direction]
        kept = [each for number, each in sums.items() if number != context] or [sums[context]]
        return torch.stack([total for total, _ in kept]).sum(dim=0) / sum(n for _, n in kept)


def _within(
    vectors: Float[Tensor, "pair feature"], rows: Float[np.ndarray, "row feature"]
) -> Float[Tensor, "pair feature"]:
    """The part of each vector that the probe can see."""
    # What several classes' weights have in common moves no decision.
    basis = (rows[1:] - rows[0] if len(rows) > 1 else rows).astype(np.float64)
    return torch.as_tensor(vectors.numpy() @ np.linalg.pinv(basis) @ basis, dtype=torch.float32)
