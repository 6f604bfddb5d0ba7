"""What a sweep would cost, for `--dry-run`."""

import math
from dataclasses import replace

import pandas as pd

from interp.dataset.episode import Episode
from interp.experiments.sweep.grid import Cell
from interp.experiments.sweep.settings import SweepSettings
from interp.model.hooked import HookedModel
from interp.model.info import ModelInfo
from interp.model.loading import prepare
from interp.model.text.tokens import tokenise
from interp.progress import progress
from interp.settings.model import LoadSettings

_ENDING = 40


def token_counts(
    settings: SweepSettings, models: dict[str, str | HookedModel], cells: list[Cell]
) -> pd.DataFrame:
    """A row per model, estimated from each cell's first context with no weights loaded."""
    samples = [_sample(cell, settings) for cell in progress(cells, label="Prompts", unit="cell")]
    rows = []
    for name, model in models.items():
        info = prepare(model, settings.part(LoadSettings)).info
        sizes = pd.DataFrame(_size(info, *sample) for of_cell in samples for sample in of_cell)
        totals = sizes.sum().to_dict()
        longest = sizes["longest prompt"].max()
        rows.append({"model": name, "cells": len(cells), **totals, "longest prompt": longest})
    return pd.DataFrame(rows)


def _sample(cell: Cell, settings: SweepSettings) -> list[tuple[Episode, int]]:
    """Episodes, each with the number of contexts that it stands for."""
    if cell.task is None:
        return [(episode, 1) for episode in cell.episodes()]
    contexts = math.ceil(settings.queries / settings.queries_per_context)
    return [(next(iter(cell.episodes())), contexts)]


def _size(info: ModelInfo, episode: Episode, contexts: int) -> dict[str, int]:
    first = tokenise(info.tokenizer, replace(episode, queries=episode.queries[:1]), info.frame)
    # Only a context's end has a say in how the queries are tokenised.
    ending = replace(episode, context=episode.context[-_ENDING:])
    lengths = [len(suffix) for suffix in tokenise(info.tokenizer, ending, info.frame).suffixes]
    shared = first.longest - lengths[0]
    return {
        "prompts": contexts * len(lengths),
        "contexts": contexts,
        "prompt tokens": contexts * (len(lengths) * shared + sum(lengths)),
        "tokens to run": contexts * (shared + sum(lengths)),
        "longest prompt": shared + max(lengths),
    }
