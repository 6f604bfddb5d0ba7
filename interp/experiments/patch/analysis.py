"""What copying or steering recovered, and what the lens saw, over contexts."""

import numpy as np
import pandas as pd

from interp.stats import over_contexts, ratio_of_means


def recovered(results: pd.DataFrame) -> pd.DataFrame:
    """A row per change: the share of the gap between target and source that it closes."""
    by = ["direction", "change", "layer", "head"]
    moved = results.assign(
        moved=results["changed"] - results["target"], gap=results["source"] - results["target"]
    )
    groups = moved.groupby([*by, "context_id"], sort=False)
    units = groups[["moved", "gap"]].sum().assign(pairs=groups.size())
    rows = [
        {"contexts": len(own), "pairs": own["pairs"].sum()}
        | dict(_share(own["moved"], own["gap"], "recovered"))
        | dict(_share(own["gap"], own["pairs"], "gap"))
        for _, own in units.groupby(by, sort=False)
    ]
    return units.reset_index()[by].drop_duplicates(ignore_index=True).join(pd.DataFrame(rows))


def _share(top: pd.Series, bottom: pd.Series, name: str) -> pd.Series:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = ratio_of_means(top, bottom)
    return ratio.rename(lambda key: key.replace("ratio", name))


def lens_shares(lens: pd.DataFrame) -> pd.DataFrame:
    """Each candidate's mean share in each layer. A query that lacks a candidate gives it none."""
    by = ["run", "layer", "candidate"]
    shares = []
    for _, own in lens.groupby("run", sort=False):
        index = ["run", "layer", "context_id", "query_id"]
        wide = own.pivot(index=index, columns="candidate", values="share").fillna(0)
        shares.append(wide.groupby(index[:-1]).mean().stack().rename("share").reset_index())
    return over_contexts(pd.concat(shares), by, ["share"])
