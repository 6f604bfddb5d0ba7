"""The report of `attention`."""

from collections.abc import Iterator, Mapping

import pandas as pd

from interp.dataset.labels import ALL_KINDS, LEARNED_SINK, OUR_GROUPS, QUERY, SINK
from interp.dataset.tasks.definition import COMPOSITE
from interp.experiments.attention.figures import View, recency
from interp.report import style
from interp.report.curves import Curves, Measure, curve_rows, over_depth
from interp.report.parts import Report, Section
from interp.report.wording import side
from interp.runs.data import RunData
from interp.stats import ratio_of_means

_TOP_HEADS = 10


def draw(run: RunData) -> Report:
    summary, layers = run.tables["summary"], run.arrays["layers"].tolist()
    view = View(run)
    examples = summary[
        ~summary["group"].isin([SINK, LEARNED_SINK, QUERY]) & (summary["tokens"] > 0)
    ]
    # Up to six layers are a choice of the user's; of more, four from the middle are drawn.
    chosen = layers if len(layers) <= 6 else [layers[i] for i in style.spaced(len(layers), 6)[1:-1]]
    spread = style.interval_note(len(run.episodes), run.own_prompts)
    if len(view.asking) < summary["query_kind"].nunique():
        spread += f" The first {len(view.asking)} kinds of query are drawn; the tables have all."
    source = {"last": "its last token", "mean": "all its tokens"}[run.settings["position"]]
    weighted = " weighted by the norm of each token's contribution," * run.settings["norm_weighted"]
    asking = "each kind of query" if run.own_prompts else "composite queries"
    sections = [
        Section(
            "bars",
            f"Attention from {asking} to each kind of example",
            view.bars(examples[examples["layer"].isin(chosen)]),
            f"Mean attention from the query ({source}) to one token of each kind of example,"
            f"{weighted} averaged over heads and without the sinks. Equal bars mean that the query "
            "does not single out examples of its own kind. The last examples draw the most, so "
            f"with few contexts the bars also reflect which kind came last. {spread}",
        ),
        Section(
            "mass",
            "Where all the attention goes",
            view.curves(summary, "mass"),
            "The share of attention that each group gets; in each layer the shares sum to 1. "
            f"Larger groups get more for their size alone. {spread}",
        ),
        Section(
            "enrichment",
            "Attention for each group's size",
            view.curves(examples, "enrichment"),
            "Each group's share of attention over its share of tokens: 1 is what even attention "
            "would give. Sinks and the query take much of it, so examples are often all below 1; "
            f"compare them with each other. {spread}",
        ),
    ]
    findings, start = _findings(run, view.lead), len(layers) // 2
    if "preference" in run.tables:
        table = run.tables["preference"]
        preference = table[table["group"] == ALL_KINDS].drop(columns="group")
        top = preference.nlargest(_TOP_HEADS, "preference")
        best = top.iloc[0]
        start = layers.index(best["layer"])
        sections += _head_sections(preference, top)
        findings.append(
            f"Layer {best['layer']:.0f}, head {best['head']:.0f} has the largest preference for "
            f"examples of the query's own kind: {style.estimate(best, 'preference')} of its "
            "attention."
        )
    sections += _context_sections(run, view, start)
    digest = summary[(summary["query_kind"] == view.lead) & summary["layer"].isin(chosen)]
    shares = digest.pivot(index="layer", columns="group", values="mass")
    shares = shares[digest["group"].unique()].add_prefix("share to ").reset_index()
    if run.own_prompts:
        shares.insert(0, "from", view.lead)
    return Report("Where does the query look?", findings, shares, sections)


def _head_sections(preference: pd.DataFrame, top: pd.DataFrame) -> list[Section]:
    return [
        Section(
            "preference",
            "Heads that prefer examples of the query's own kind",
            style.head_map(preference, "preference", 0),
            "How much more of a head's attention examples get from queries of their own kind than "
            "from other queries, averaged over kinds. Red heads follow the query's kind; white "
            "ones ignore it. Attention shows where a head looks, not what decides the answer.",
        ),
        Section(
            "top-heads",
            "The strongest of those heads",
            top,
            "They are picked from the same data that measures them, so their values lean high. "
            "Check them on other prompts.",
        ),
    ]


def _context_sections(run: RunData, view: View, start: int) -> Iterator[Section]:
    lead = f"Attention from {view.lead} queries"
    if "parts" in run.tables and (parts := view.led(run.tables["parts"]))["part"].nunique() > 1:
        template = " The template is all that lies around the input and the answer."
        yield Section(
            "parts",
            "Which part of an example?" if run.own_prompts else "Operators or content?",
            view.parts(parts),
            f"{lead} to each part of the examples, for its size and without the sinks."
            + template * (not run.own_prompts),
        )
    if "examples" in run.tables and len(examples := view.led(run.tables["examples"])):
        yield Section(
            "recency",
            "Recent examples or early ones?",
            recency(examples),
            f"{lead} to one example, for its size, by its distance from the query; 1 is the last "
            "example. Means over heads and contexts.",
        )
    yield Section(
        "prompt",
        "The prompt, shaded by attention",
        view.shaded(start),
        f"{lead} to each token of the first context, averaged over heads. The darkest token is the "
        "layer's most attended; sinks are grey and left out of the scale. Hover over a token for "
        "its weight.",
    )
    yield Section(
        "sinks",
        "Attention sinks",
        _sinks(run.tables["sinks"]),
        "Tokens that most of the context attends to, whatever it says. They are counted apart "
        "from the example that they fall in. Their share is the mean over layers, heads and "
        "kinds of query.",
    )


def focus(run: RunData, lead: str) -> tuple[float, pd.Series | None]:
    """The sinks' share of this kind's attention, and its ratio of own to other examples."""
    table = run.tables["per_context"]
    mass, per_token = (
        table[table["query_kind"] == lead]
        .groupby(["context_id", "group"])[measure]
        .mean()
        .unstack()
        for measure in ("mass", "per_token")
    )
    sinks = mass.filter([SINK, LEARNED_SINK]).sum(axis=1).mean()
    others = per_token.drop(columns=[lead, *OUR_GROUPS], errors="ignore").mean(axis=1)
    own = None if lead in OUR_GROUPS else per_token.get(lead)
    if own is not None and (own + others).notna().all() and others.mean() > 0:
        return sinks, ratio_of_means(own, others)
    return sinks, None


def _findings(run: RunData, lead: str) -> list[str]:
    sinks, ratio = focus(run, lead)
    findings = [f"Sinks take {sinks:.0%} of a {lead} query's attention, over the layers shown."]
    if ratio is not None:
        findings.append(
            f"Per token, the ratio of its attention to {lead} and to "
            f"{'other' if run.own_prompts else 'simple'} examples is "
            f"{style.estimate(ratio, 'ratio')}."
        )
    return findings


def _sinks(sinks: pd.DataFrame) -> pd.DataFrame:
    shown = sinks.assign(text=[repr(text) if text else "(no text)" for text in sinks["text"]])
    found = shown.groupby("text", sort=False).agg(
        positions=("token", lambda places: ", ".join(map(str, sorted(set(places))))),
        contexts=("context_id", "nunique"),
        share=("mass", "mean"),
    )
    return found.reset_index()


MEASURES = {
    "enrichment": Measure(
        "Attention for each group's size",
        "enrichment",
        "A group's share of attention over its share of tokens: 1 is what even attention gives.",
    ),
    "mass": Measure(
        "Where all the attention goes",
        "share of attention",
        "A run's shares sum to 1.",
    ),
}


def curves(runs: Mapping[str, RunData]) -> Curves:
    """What `compare` overlays."""
    return over_depth(runs, _curves_of)


def _curves_of(run: RunData) -> Curves:
    summary = run.tables["summary"].query("tokens > 0")
    lead = summary["query_kind"].iloc[0]
    for group, rows in summary[summary["query_kind"] == lead].groupby("group", sort=False):
        is_example = group not in (SINK, LEARNED_SINK, QUERY)
        panel = f"{lead} queries to {f'{group} examples' if is_example else group}"
        if is_example:
            yield curve_rows(rows, "enrichment", "enrichment", panel)
        yield curve_rows(rows, "mass", "mass", panel)


def answer(run: RunData) -> str:
    """For `study`: a short answer that says no more than the tests show."""
    sinks, ratio = focus(run, COMPOSITE)
    rest = f"Sinks take {sinks:.0%} of its attention."
    if ratio is None:
        return f"The context lacks composite or simple examples to compare. {rest}"
    sides = "More at simple examples.", "More at composite examples."
    return (
        f"{side(ratio, 'ratio', 1, *sides, 'No kind of example is clearly preferred.')} Per token "
        f"and over all layers measured, a composite query gives composite examples "
        f"{style.estimate(ratio, 'ratio')} times the attention that it gives simple ones. {rest}"
    )
