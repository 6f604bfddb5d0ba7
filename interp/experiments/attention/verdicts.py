"""What an attention run's numbers support, in plain words."""

import pandas as pd

from interp.dataset.labels import LEARNED_SINK, OUR_GROUPS, SINK
from interp.dataset.tasks.definition import COMPOSITE
from interp.report import style
from interp.report.wording import side
from interp.runs.data import RunData
from interp.stats import ratio_of_means


def findings(run: RunData, kind: str) -> list[str]:
    """How much of this kind of query's attention goes to sinks, and how much to its own kind."""
    sinks = _sink_share(run, kind)
    sentences = [f"Sinks take {sinks:.0%} of a {kind} query's attention, over the layers shown."]
    ratio = _same_kind_ratio(run, kind)
    if ratio is not None:
        others = "other" if run.own_prompts else "simple"
        sentences.append(
            f"Per token, the ratio of its attention to {kind} and to {others} examples is "
            f"{style.estimate(ratio, 'ratio')}."
        )
    return sentences


def head_finding(head: pd.Series) -> str:
    """For the row of `preference` that is largest."""
    return (
        f"Layer {head['layer']:.0f}, head {head['head']:.0f} has the largest preference for "
        f"examples of the query's own kind: {style.estimate(head, 'preference')} of its "
        "attention."
    )


def short_answer(run: RunData) -> str:
    """Whether composite queries look more at composite examples or at simple ones."""
    sinks = f"Sinks take {_sink_share(run, COMPOSITE):.0%} of its attention."
    ratio = _same_kind_ratio(run, COMPOSITE)
    if ratio is None:
        return f"The context lacks composite or simple examples to compare. {sinks}"
    verdict = side(
        ratio,
        "ratio",
        middle=1,
        below="More at simple examples.",
        above="More at composite examples.",
        unclear="No kind of example is clearly preferred.",
    )
    return (
        f"{verdict} Per token and over all layers measured, a composite query gives composite "
        f"examples {style.estimate(ratio, 'ratio')} times the attention that it gives simple "
        f"ones. {sinks}"
    )


def _sink_share(run: RunData, kind: str) -> float:
    mass = _by_context_and_group(run, kind, "mass")
    return mass.filter([SINK, LEARNED_SINK]).sum(axis=1).mean()


def _same_kind_ratio(run: RunData, kind: str) -> pd.Series | None:
    """Attention per token to examples of the query's kind over that to other examples.

    None where a context lacks either.
    """
    per_token = _by_context_and_group(run, kind, "per_token")
    if kind in OUR_GROUPS or kind not in per_token:
        return None
    same_kind = per_token[kind]
    other_kinds = per_token.drop(columns=[kind, *OUR_GROUPS], errors="ignore").mean(axis=1)
    if same_kind.notna().all() and other_kinds.notna().all() and other_kinds.mean() > 0:
        return ratio_of_means(same_kind, other_kinds)
    return None


def _by_context_and_group(run: RunData, kind: str, measure: str) -> pd.DataFrame:
    """One kind of query's mean over layers: a row per context, and a column per group."""
    table = run.tables["per_context"]
    rows = table[table["query_kind"] == kind]
    return rows.groupby(["context_id", "group"])[measure].mean().unstack()
