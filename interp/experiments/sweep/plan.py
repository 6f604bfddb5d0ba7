"""What a sweep would cost, for `--dry-run`."""

import math

import pandas as pd

from interp.experiments.sweep.grid import Cell
from interp.experiments.sweep.settings import SweepSettings
from interp.model.hooked import HookedModel
from interp.model.loading import prepare
from interp.model.text.tokens import tokenise
from interp.progress import progress
from interp.settings.model import LoadSettings


def token_counts(
    settings: SweepSettings, models: dict[str, str | HookedModel], cells: list[Cell]
) -> pd.DataFrame:
    """A row per model, estimated from each cell's first context with no weights loaded."""
    firsts = [next(cell.episodes()) for cell in progress(cells, label="Prompts", unit="cell")]
    queries = settings.queries
    contexts = math.ceil(queries / settings.queries_per_context)
    rows = []
    for name, model in models.items():
        info = prepare(model, settings.part(LoadSettings)).info
        by_cell = [tokenise(info.tokenizer, episode, info.frame) for episode in firsts]
        in_contexts = sum(len(tokens.prefix) for tokens in by_cell)
        in_queries = sum(
            sum(map(len, tokens.suffixes)) / len(tokens.suffixes) for tokens in by_cell
        )
        rows.append(
            {
                "model": name,
                "cells": len(cells),
                "prompts": len(cells) * queries,
                "contexts": len(cells) * contexts,
                "prompt tokens": round((in_contexts + in_queries) * queries),
                "tokens to run": round(in_contexts * contexts + in_queries * queries),
                "longest prompt": max(tokens.longest for tokens in by_cell),
            }
        )
    return pd.DataFrame(rows)
