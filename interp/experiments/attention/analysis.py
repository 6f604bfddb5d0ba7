"""From attention per token to attention per group, example and part of an example."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.dataset.episode import Episode
from interp.dataset.labels import ALL_KINDS, LEARNED_SINK, OUR_GROUPS, QUERY, SINK, UNLABELLED
from interp.model.readers.attention import Attention
from interp.model.text.tokens import token_spans

PARTS = ("operator", "operand", "answer", "template")


def label_tokens(
    episode: Episode, bounds: Sequence[tuple[int, int]], sinks: Sequence[int]
) -> pd.DataFrame:
    """A row per context token, with the one example, part and group that it counts towards.

    One without text, such as BOS, is in no example and counts as a sink.
    """
    rows = []
    for token, span in enumerate(token_spans(episode, bounds)):
        start, end = bounds[token]
        example, kind, part = span[2:] if span else (-1, UNLABELLED if end else "", "")
        group = SINK if token in sinks or end == 0 else kind
        rows.append((token, episode.context[start:end], example, kind, part, group))
    return pd.DataFrame(rows, columns=["token", "text", "example", "kind", "part", "group"])


def by_group(
    found: Attention, tokens: pd.DataFrame, kinds: Sequence[str], layers: list[int]
) -> pd.DataFrame:
    """Per head: attention to each kind of example, to the sinks and to the query itself."""
    groups = [*kinds, SINK]
    members = tokens["group"].to_numpy()[:, None] == np.array(groups)
    mass = np.concatenate([found.context @ members, found.query[..., None]], axis=-1)
    size = np.column_stack([np.tile(members.sum(axis=0), (len(mass), 1)), found.query_tokens])
    groups.append(QUERY)
    if found.learned_sink is not None:
        mass = np.concatenate([mass, found.learned_sink[..., None]], axis=-1)
        size = np.column_stack([size, np.zeros(len(size))])
        groups.append(LEARNED_SINK)
    return _measures(found, layers, {"group": groups}, mass, size)


def by_part(
    found: Attention, tokens: pd.DataFrame, cells: Sequence[tuple[str, str]], layers: list[int]
) -> pd.DataFrame:
    """Per head: attention to each (kind, part) of the examples, without the sinks."""
    members = np.column_stack(
        [(tokens["group"] == kind) & (tokens["part"] == part) for kind, part in cells]
    )
    labels = {"group": [kind for kind, _ in cells], "part": [part for _, part in cells]}
    return _measures(found, layers, labels, found.context @ members, members.sum(axis=0)[None])


def by_example(
    found: Attention, tokens: pd.DataFrame, episode: Episode, layers: list[int]
) -> pd.DataFrame:
    """Per head: attention to each example, without the sinks. The last one is at distance 1."""
    kinds = pd.Series({span.example: span.kind for span in episode.spans})
    members = tokens["example"].to_numpy()[:, None] == kinds.index.to_numpy()
    members &= (tokens["group"] != SINK).to_numpy()[:, None]
    labels = {
        "example": kinds.index.tolist(),
        "distance": (len(kinds) - kinds.index).tolist(),
        "group": kinds.tolist(),
    }
    return _measures(found, layers, labels, found.context @ members, members.sum(axis=0)[None])


def _measures(
    found: Attention,
    layers: list[int],
    labels: dict[str, list],
    mass: Float[np.ndarray, "kind layer head set"],
    size: np.ndarray,
) -> pd.DataFrame:
    """The three measures of sets of tokens. A set with no token has mass alone."""
    kind, layer, head, which = np.indices(mass.shape).reshape(4, -1)
    count = np.broadcast_to(size[:, None, None], mass.shape).ravel().astype(float)
    per_token = mass.ravel() / np.where(count > 0, count, np.nan)
    return pd.DataFrame(
        {
            "query_kind": np.array(found.kinds)[kind],
            "layer": np.array(layers)[layer],
            "head": head,
            **{name: np.array(values)[which] for name, values in labels.items()},
            "tokens": count,
            "mass": mass.ravel(),
            "per_token": per_token,
            "enrichment": per_token * (found.context.shape[-1] + found.query_tokens[kind]),
        }
    )


def own_kind_preference(groups: pd.DataFrame) -> pd.DataFrame:
    """Per head: how much more attention examples get from their own kind of query than from others.

    The same examples are compared under different queries, so their size and place cancel.
    """
    asking = set(groups["query_kind"])
    compared = asking - set(OUR_GROUPS) if len(asking) > 1 else set()
    shown = groups[groups["group"].isin(compared) & (groups["tokens"] > 0)]
    own = shown["group"] == shown["query_kind"]
    keys = ["group", "layer", "head"]
    extra = shown[own].groupby(keys)["mass"].mean() - shown[~own].groupby(keys)["mass"].mean()
    each = extra.rename("preference").reset_index()
    mean = each.groupby(["layer", "head"], as_index=False)["preference"].mean()
    return pd.concat([mean.assign(group=ALL_KINDS), each], ignore_index=True)[list(each)]
