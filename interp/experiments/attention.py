"""`attention`: which examples a query attends to."""

from typing import Any

import pandas as pd

from interp.analysis import attention as analysis
from interp.analysis.intervals import over_contexts
from interp.dataset.tasks import definition, sample_episodes
from interp.errors import InterpError
from interp.experiments.setup import Setup
from interp.model.attention import Attention, AttentionReader
from interp.model.sinks import SINK_OBSERVERS
from interp.progress import progress
from interp.result import Result
from interp.settings.base import takes
from interp.settings.experiments import AttentionSettings
from interp.settings.model import DEFAULT_MODEL

_MEASURES = ["mass", "per_token", "enrichment"]


@takes(AttentionSettings)
def attention(model: Any = DEFAULT_MODEL, **options: Any) -> Result:
    """Measure attention from queries to each group of examples, per layer and head.

    `model` comes from `interp.load`, or is anything that `interp.load` takes.
    """
    settings = AttentionSettings.of(**options)
    episodes = sample_episodes(settings)
    if not episodes[0].spans:
        raise InterpError("There are no examples to attend to: raise k or kc.")
    setup = Setup(model, settings, episodes)
    if min(len(tokens.prefix) for tokens in setup.tokens) <= SINK_OBSERVERS:
        setup.warn("The context is too short to detect sinks in; they count with their examples.")
    weight_by = settings.site if settings.norm_weighted else None
    pieces, arrays = [], {}
    for context, episode in enumerate(progress(setup.episodes, label="Contexts", unit="context")):
        tokens, bridge = setup.tokens[context], setup.model.bridge
        reader = AttentionReader(
            bridge, tokens, episode.kinds, setup.layers, settings.position, weight_by
        )
        setup.read(context, reader, setup.model.n_layers)
        found = reader.result()
        pieces.append(_tabulate(setup, context, found))
        if context == 0:
            arrays = {"token_attention": found.context.astype("float32")}
    each = {name: pd.concat([p[name] for p in pieces], ignore_index=True) for name in pieces[0]}

    def means(name: str, *keys: str) -> pd.DataFrame:
        by = ["query_kind", "layer", *keys]
        sizes = each[name].groupby(by, sort=False)["tokens"].mean().to_numpy()
        return over_contexts(each[name], by, _MEASURES).assign(tokens=sizes)

    tables = {
        "summary": means("groups", "group"),
        "heads": means("heads", "head", "group"),
        "preference": over_contexts(each["preference"], ["group", "layer", "head"], ["preference"]),
        "parts": means("parts", "group", "part"),
        "examples": each["examples"],
        "sinks": each["tokens"].query("group == 'sink'").drop(columns="group"),
        "tokens": pieces[0]["tokens"],
        "per_context": each["groups"],
    }
    tables["sinks"] = tables["sinks"].reset_index(drop=True)
    return setup.finish("attention", tables, arrays)


def _tabulate(setup: Setup, context: int, found: Attention) -> dict[str, pd.DataFrame]:
    """One context's tables."""
    bounds, layers = setup.tokens[context].prefix_bounds, setup.layers
    tokens = analysis.label_tokens(setup.episodes[context], bounds, found.sinks)
    kinds = list(definition(setup.settings.task).shapes)
    heads = analysis.by_group(found, tokens, kinds, layers)
    tables = {
        "tokens": tokens.assign(mass=found.context.mean(axis=(0, 1, 2))),
        "heads": heads,
        "groups": _over_heads(heads),
        "preference": analysis.own_kind_preference(heads),
        "parts": _over_heads(analysis.by_part(found, tokens, kinds, layers)),
        "examples": _over_heads(analysis.by_example(found, tokens, layers)),
    }
    for table in tables.values():
        table.insert(0, "context_id", context)
    return tables


def _over_heads(table: pd.DataFrame) -> pd.DataFrame:
    values = ["tokens", *_MEASURES]
    keys = [name for name in table if name not in ("head", *values)]
    return table.groupby(keys, sort=False, as_index=False)[values].mean()
