"""The directions that `patch` adds to its targets."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

import probes
from interp.errors import InterpError
from interp.experiments.patch.changes import Change
from interp.experiments.patch.settings import PatchSettings
from interp.experiments.patch.writes import PairWrite
from interp.model.hooked import HookedModel
from interp.runs.folder import read_run
from interp.settings.layers import pick_layers

Subspaces = dict[int, Float[np.ndarray, "row feature"]]
"""For each layer, the directions that its probe reads."""


def read_probes(settings: PatchSettings, model: HookedModel, layers: list[int]) -> Subspaces | None:
    path = settings.probe
    if path is None:
        return None
    if path.is_dir():
        subspaces = _of_run(path, settings, model)
    elif not path.is_file():
        raise InterpError(f"There is no probe at {path}.")
    elif settings.probe_layer is None:
        raise InterpError("A probe file does not say its layer or site: give probe_layer and site.")
    else:
        try:
            probe = probes.Probe.load(path)
        except (OSError, ValueError) as error:
            raise InterpError(str(error)) from None
        subspaces = {
            pick_layers(settings.probe_layer, model.n_layers)[0]: probe.weights / probe.scale
        }
    subspaces = {layer: rows for layer, rows in subspaces.items() if layer in layers}
    if not subspaces:
        raise InterpError(f"{path} has no probe for any of the layers {settings.layers}.")
    return subspaces


def _of_run(folder: Path, settings: PatchSettings, model: HookedModel) -> Subspaces:
    run = read_run(folder)
    designs = [name for name in run.arrays if name.startswith("weights_")]
    if run.command != "probe" or not designs:
        raise InterpError(f"{folder} holds no probes: give a folder that probe saved.")
    if settings.probe_layer is not None:
        raise InterpError("A probe run knows its layers: choose among them with layers.")
    facts = model.info.origin.facts()
    for what, theirs, ours in [
        ("model", run.model["name"], model.name),
        ("revision", run.model.get("revision"), facts["revision"]),
        ("base_revision", run.model.get("base_revision"), facts.get("base_revision")),
        ("position", run.settings["position"], settings.position),
        ("site", run.settings["site"], settings.site),
    ]:
        if theirs != ours:
            raise InterpError(f"These probes were fitted on the {what} {theirs}, not {ours}.")
    # The matched design's probes cannot be reading the query's tokens.
    design = "weights_matched" if "weights_matched" in designs else designs[-1]
    return dict(zip(run.arrays["layers"].tolist(), run.arrays[design], strict=True))


class Steering:
    """Learns each direction's mean difference, source less target, from every context first."""

    def __init__(
        self, settings: PatchSettings, layers: list[int], subspaces: Subspaces | None
    ) -> None:
        self._settings, self._layers, self._subspaces = settings, layers, subspaces
        self._sums: dict[str, dict[int, tuple[Tensor, int]]] = {}

    def add(
        self, context: int, directions: Sequence[str], gaps: Float[Tensor, "pair layer feature"]
    ) -> None:
        for rows in (self._subspaces or {}).values():
            if rows.shape[1] != gaps.shape[2]:
                raise InterpError(
                    f"The probe reads {rows.shape[1]} features, and {self._settings.site} has "
                    f"{gaps.shape[2]}."
                )
        for direction in dict.fromkeys(directions):
            its_gaps = gaps[[of_pair == direction for of_pair in directions]]
            self._sums.setdefault(direction, {})[context] = its_gaps.sum(dim=0), len(its_gaps)

    @property
    def holds_out(self) -> bool:
        return all(len(sums) > 1 for sums in self._sums.values())

    def edits(self, context: int, directions: Sequence[str]) -> Iterator[tuple[Change, PairWrite]]:
        """For each layer, the direction and then a random one of equal norm."""
        site, strength = self._settings.site, self._settings.strength
        means = {direction: self._mean(direction, context) for direction in set(directions)}
        for index, layer in enumerate(self._layers):
            vectors = torch.stack([means[direction][index] for direction in directions])
            if self._subspaces is None:
                change = Change.MEAN_DIFFERENCE
            elif layer in self._subspaces:
                change, vectors = Change.PROBE, _within(vectors, self._subspaces[layer])
            else:
                continue
            yield change, PairWrite(site, layer, strength * vectors, add=True)

            generator = np.random.default_rng([self._settings.seed, context, layer])
            noise = torch.as_tensor(generator.normal(size=vectors.shape[1]), dtype=torch.float32)
            random = vectors.norm(dim=1, keepdim=True) * noise / noise.norm()
            yield Change.RANDOM, PairWrite(site, layer, strength * random, add=True)

    def _mean(self, direction: str, context: int) -> Float[Tensor, "layer feature"]:
        """Of the other contexts, so that it carries nothing of the very words that it steers."""
        sums = self._sums[direction]
        others = [number for number in sums if number != context] or [context]
        totals, counts = zip(*(sums[number] for number in others), strict=True)
        return torch.stack(totals).sum(dim=0) / sum(counts)


def _within(
    vectors: Float[Tensor, "pair feature"], rows: Float[np.ndarray, "row feature"]
) -> Float[Tensor, "pair feature"]:
    """The part of each vector that the probe can see."""
    # What several classes' weights have in common moves no decision.
    basis = (rows[1:] - rows[0] if len(rows) > 1 else rows).astype(np.float64)
    return torch.as_tensor(vectors.numpy() @ np.linalg.pinv(basis) @ basis, dtype=torch.float32)
