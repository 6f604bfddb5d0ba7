"""What copying or steering recovered, and what the lens saw, over contexts."""

import numpy as np
import pandas as pd

from interp.stats import over_contexts, ratio_of_means


def recovered(results: pd.DataFrame) -> pd.DataFrame:
    """The share of the gap between target and source that each change closes.

    Args:
        results: A row per pair and change, with the logit difference of the `source`, of the
            `target`, and of the target once `changed`.

    Returns:
        A row per `direction`, `change`, `layer` and `head`. It counts its `contexts` and `pairs`,
        and has `recovered` and the mean `gap` in logits, each with `_low` and `_high`.
    """
    by = ["direction", "change", "layer", "head"]
    per_pair = results.assign(
        moved=results["changed"] - results["target"],
        gap=results["source"] - results["target"],
    )
    groups = per_pair.groupby([*by, "context_id"], sort=False)
    per_context = groups[["moved", "gap"]].sum().assign(pairs=groups.size())
    estimates = [
        {
            "contexts": len(contexts),
            "pairs": contexts["pairs"].sum(),
            **_named_ratio(contexts["moved"], contexts["gap"], "recovered"),
            **_named_ratio(contexts["gap"], contexts["pairs"], "gap"),
        }
        for _, contexts in per_context.groupby(by, sort=False)
    ]
    changes = per_context.reset_index()[by].drop_duplicates(ignore_index=True)
    return changes.join(pd.DataFrame(estimates))


def lens_shares(lens: pd.DataFrame) -> pd.DataFrame:
    """Each candidate's mean share in each layer. A query that lacks a candidate gives it none.

    Args:
        lens: A row per run, query, layer and candidate, with the candidate's `share`.

    Returns:
        A row per `run`, `layer` and `candidate`, with `share`, `share_low` and `share_high`.
    """
    context_keys = ["run", "layer", "context_id"]
    per_context = []
    for _, rows in lens.groupby("run", sort=False):
        per_query = rows.pivot(
            index=[*context_keys, "query_id"], columns="candidate", values="share"
        )
        means = per_query.fillna(0).groupby(context_keys).mean()
        per_context.append(means.stack().rename("share").reset_index())
    return over_contexts(pd.concat(per_context), ["run", "layer", "candidate"], ["share"])


def _named_ratio(top: pd.Series, bottom: pd.Series, name: str) -> dict[str, float]:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = ratio_of_means(top, bottom)
    return {
        name: ratio["ratio"],
        f"{name}_low": ratio["ratio_low"],
        f"{name}_high": ratio["ratio_high"],
    }
