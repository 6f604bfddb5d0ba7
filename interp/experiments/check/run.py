"""`check`: whether the tree layout equals the plain one, on the user's model and device."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from interp.dataset.catalogue import sample_episodes
from interp.dataset.episode import Episode
from interp.experiments.check.settings import CheckSettings
from interp.model.hooked import HookedModel
from interp.model.loading import prepare
from interp.model.readers.attention import AttentionReader
from interp.model.text.tokens import Tokens
from interp.settings.sites import OWN_SITES

# Rounding over many layers stays below these. A wrong position or mask gives about 1.
_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.03, torch.bfloat16: 0.15}


@dataclass(frozen=True)
class Checked:
    table: pd.DataFrame
    notes: list[str]
    safe: bool
    """Whether the layout that `auto` picks can be trusted."""


def check(model: Any, settings: CheckSettings) -> Checked:
    episodes, hooked = sample_episodes(settings), prepare(model, settings)
    longest = max(hooked.info.tokenise(episode).longest for episode in episodes)
    reason, tolerance = hooked.backend.why_not_tree(), _TOLERANCE.get(hooked.dtype, 1e-3)
    facts = hooked.info.record(hooked.bridge)
    notes = [f"{hooked.name}, {facts['dtype']} on {facts['device']}, prompts of {longest} tokens."]
    rows = []
    for episode in episodes:
        plain = _measure(hooked, episode, "plain")
        try:
            tree = _measure(hooked, episode, "tree")
        except Exception as error:
            if reason is None:
                raise
            said = f"The tree layout does not run here ({type(error).__name__})."
            return Checked(pd.DataFrame(), [*notes, said, _plain(reason)], True)
        rows += list(_differences(tree, plain))
    table = pd.DataFrame(rows, columns=["quantity", "largest difference"])
    table = table.groupby("quantity", sort=False, as_index=False).max()
    equal = bool((table["largest difference"] <= tolerance).all())
    notes.append(
        f"Tree {'equals' if equal else 'DIFFERS FROM'} plain, at a tolerance of {tolerance:g}."
    )
    if reason:
        notes.append(_plain(reason))
    elif not equal:
        notes.append("Run with --layout plain, or check again with --dtype float32.")
    unseen = [window for window in hooked.info.architecture.windows if window and window >= longest]
    if unseen:
        notes.append(
            f"These prompts fit in the window of {min(unseen)} tokens. If yours are longer, check "
            "with as many examples (--k)."
        )
    return Checked(table, notes, equal or reason is not None)


def _plain(reason: str) -> str:
    return f"Commands use the plain layout for this model: {reason}."


def _measure(model: HookedModel, episode: Episode, layout: str) -> dict[str, np.ndarray]:
    """Each quantity as vectors along the last axis."""
    runner, layers = model.runner([episode], layout), list(range(model.n_layers))
    decoder = runner.decoder(every_candidate=True)
    (activations,) = runner.capture(OWN_SITES, layers, "last", decoder=decoder)
    vectors = {site: x.flatten(2).float().cpu().numpy() for site, x in activations.items()}

    def reader_for(episode: Episode, tokens: Tokens) -> AttentionReader:
        return AttentionReader(model.bridge, tokens, episode.kinds, layers, "last", None)

    # Apart, since reading the weights turns the fused attention off.
    (reader,) = runner.read(reader_for)
    attention = reader.result()
    vectors["attention"] = np.concatenate([attention.context, attention.query[..., None]], axis=-1)
    scores = pd.DataFrame([completion.log_probs for completion in decoder.finish()])
    if scores.size:
        vectors["log-probabilities"] = scores.fillna(0).to_numpy()
    return vectors


def _differences(
    tree: dict[str, np.ndarray], plain: dict[str, np.ndarray]
) -> Iterator[tuple[str, float]]:
    """The largest for any one vector, relative to its norm."""
    for name, wanted in plain.items():
        norms = np.linalg.norm(wanted, axis=-1).clip(min=np.finfo(np.float32).tiny)
        yield name, float((np.linalg.norm(tree[name] - wanted, axis=-1) / norms).max())
