"""The report of `attention`."""

import pandas as pd
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.subplots import make_subplots

from interp.analysis.intervals import ratio_of_means
from interp.report import style
from interp.report.parts import Report, Section
from interp.report.prompt import card, cards
from interp.runs.data import RunData

_TOP_HEADS = 10


def draw(run: RunData) -> Report:
    summary, layers = run.tables["summary"], run.arrays["layers"].tolist()
    kinds = ["composite", *run.skills]
    examples = summary[summary["group"].isin(kinds) & (summary["tokens"] > 0)]
    composite = examples[examples["query_kind"] == "composite"]
    # Up to six layers are a choice of the user's; of more, four from the middle are drawn.
    chosen = layers if len(layers) <= 6 else [layers[i] for i in style.spaced(len(layers), 6)[1:-1]]
    preference = run.tables["preference"].query("group == 'all kinds'").drop(columns="group")
    top = preference.nlargest(_TOP_HEADS, "preference")
    spread = style.interval_note(len(run.episodes))
    source = {"last": "its last token", "mean": "all its tokens"}[run.settings["position"]]
    weighted = " weighted by the norm of each token's contribution," * run.settings["norm_weighted"]
    sections = [
        Section(
            "bars",
            "Attention from composite queries to each kind of example",
            _bars(composite, chosen),
            f"Mean attention from the query ({source}) to one token of each kind of example,"
            f"{weighted} averaged over heads and without the sinks. Equal bars mean that the query "
            "does not single out examples of its own kind. The last examples draw the most, so "
            f"with few contexts the bars also reflect which kind came last. {spread}",
        ),
        Section(
            "mass",
            "Where all the attention goes",
            _curves(summary, "mass", kinds),
            "The share of attention that each group gets; in each layer the shares sum to 1. "
            f"Larger groups get more for their size alone. {spread}",
        ),
        Section(
            "enrichment",
            "Attention for each group's size",
            _curves(examples, "enrichment", kinds),
            "Each group's share of attention over its share of tokens: 1 is what even attention "
            "would give. Sinks and the query take much of it, so examples are often all below 1; "
            f"compare them with each other. {spread}",
        ),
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
            "Check them with another seed.",
        ),
        Section(
            "parts",
            "Operators or content?",
            _parts(run.tables["parts"]),
            "Attention from composite queries to each part of the examples, for its size. The "
            "template is “input:”, “output:” and the line breaks, without the sinks.",
        ),
        Section(
            "recency",
            "Recent examples or early ones?",
            _recency(run.tables["examples"]),
            "Attention from composite queries to one example, for its size, by its distance from "
            "the query; 1 is the last example. Means over heads and contexts.",
        ),
        Section(
            "prompt",
            "The prompt, shaded by attention",
            _shaded(run, layers.index(top["layer"].iloc[0])),
            "Attention from composite queries to each token of the first context, averaged over "
            "heads. The darkest token is the layer's most attended; sinks are grey and left out "
            "of the scale. Hover over a token for its weight.",
        ),
        Section(
            "sinks",
            "Attention sinks",
            _sinks(run.tables["sinks"]),
            "Tokens that most of the context attends to, whatever it says. They are counted apart "
            "from the example that they fall in. Their share is the mean over layers, heads and "
            "kinds of query.",
        ),
    ]
    digest = summary[(summary["query_kind"] == "composite") & summary["layer"].isin(chosen)]
    shares = digest.pivot(index="layer", columns="group", values="mass")
    shares = shares[digest["group"].unique()].add_prefix("share to ").reset_index()
    findings = _findings(run.tables["per_context"], top)
    return Report("Where does the query look?", findings, shares, sections)


def _findings(per_context: pd.DataFrame, top: pd.DataFrame) -> list[str]:
    rows = per_context[per_context["query_kind"] == "composite"]
    mass, per_token = (
        rows.groupby(["context_id", "group"])[measure].mean().unstack()
        for measure in ("mass", "per_token")
    )
    sinks = mass.filter(like="sink").sum(axis=1).mean()
    findings = [f"Sinks take {sinks:.0%} of a composite query's attention, over the layers shown."]
    own, simple = per_token["composite"], per_token.filter(like="simple").mean(axis=1)
    if own.notna().all() and simple.mean() > 0:
        findings.append(
            "Per token, the ratio of its attention to composite and to simple examples is "
            f"{style.estimate(ratio_of_means(own, simple), 'ratio')}."
        )
    best = top.iloc[0]
    findings.append(
        f"Layer {best['layer']:.0f}, head {best['head']:.0f} has the largest preference for "
        f"examples of the query's own kind: {style.estimate(best, 'preference')} of its attention."
    )
    return findings


def _bars(rows: pd.DataFrame, layers: list[int]) -> go.Figure:
    figure = go.Figure()
    for group, each in rows[rows["layer"].isin(layers)].groupby("group", sort=False):
        value = each["per_token"]
        figure.add_bar(
            x=[f"layer {layer}" for layer in each["layer"]],
            y=value.tolist(),
            error_y={"array": (each["per_token_high"] - value).tolist(), "thickness": 1},
            name=style.label(f"{group} examples"),
            marker_color=style.colour(group),
            showlegend=True,
        )
    figure.update_yaxes(title_text="attention per token", exponentformat="none")
    return style.styled(figure, 340)


def _curves(rows: pd.DataFrame, measure: str, kinds: list[str]) -> go.Figure:
    titles = [style.label(f"from {kind} queries") for kind in kinds]
    figure = make_subplots(cols=len(kinds), shared_yaxes=True, subplot_titles=titles)
    for (kind, group), each in rows.groupby(["query_kind", "group"], sort=False):
        name = f"{group} examples" if group in kinds else group
        style.add_curve(figure, each, measure, name, style.colour(group), kinds.index(kind) + 1)
    figure.update_yaxes(rangemode="tozero").update_yaxes(title_text=measure, col=1)
    return style.styled(figure, 380)


def _parts(parts: pd.DataFrame) -> go.Figure:
    rows = parts.query("query_kind == 'composite' and tokens > 0")
    names = rows["part"].unique().tolist()
    figure = make_subplots(cols=len(names), shared_yaxes=True, subplot_titles=names)
    for (part, group), each in rows.groupby(["part", "group"], sort=False):
        name, column = f"{group} examples", names.index(part) + 1
        style.add_curve(figure, each, "enrichment", name, style.colour(group), column)
    figure.update_yaxes(rangemode="tozero").update_yaxes(title_text="enrichment", col=1)
    return style.styled(figure, 360)


def _recency(examples: pd.DataFrame) -> go.Figure:
    rows = examples[examples["query_kind"] == "composite"]
    grid = rows.pivot_table(index="distance", columns="layer", values="enrichment")
    figure = go.Figure(
        go.Heatmap(
            z=grid.to_numpy().tolist(),
            x=[str(layer) for layer in grid.columns],
            y=grid.index.tolist(),
            colorscale="Blues",
            zmin=0,
            colorbar={"title": "enrichment", "thickness": 12},
            hovertemplate="layer %{x}, distance %{y}: %{z:.3f}<extra></extra>",
        )
    )
    figure.update_xaxes(title_text="layer", type="category")
    return style.styled(figure.update_yaxes(title_text="examples back from the query"), 380)


def _shaded(run: RunData, start: int) -> Markup:
    """page.js does the shading, from each token's weight in every layer."""
    tokens, layers = run.tables["tokens"], run.arrays["layers"]
    weights = run.arrays["token_attention"][0].mean(axis=1)
    examples = []
    for (number, kind), rows in tokens[tokens["example"] >= 0].groupby(["example", "kind"]):
        spans = [
            Markup('<span class="{}" data-weights="{}">{}</span>').format(
                "sink" if row.group == "sink" else "token",
                " ".join(f"{weight:.3g}" for weight in weights[:, row.token]),
                row.text.replace("\n", "⏎") + "\n" * ("\n" in row.text and not last),
            )
            for row, last in zip(rows.itertuples(), _trailing_blanks(rows["text"]), strict=True)
        ]
        examples.append(card(kind, f"{number + 1}. {kind}", Markup().join(spans), tint=0))
    slider = Markup(
        '<label><input type="range" id="shade" max="{}" value="{}" data-layers="{}"> '
        "layer <output></output></label>"
    ).format(len(layers) - 1, start, " ".join(map(str, layers)))
    return slider + cards(examples)


def _trailing_blanks(texts: pd.Series) -> pd.Series:
    return (texts.str.strip() == "")[::-1].cummin()[::-1]


def _sinks(sinks: pd.DataFrame) -> pd.DataFrame:
    shown = sinks.assign(text=[repr(text) if text else "(no text)" for text in sinks["text"]])
    found = shown.groupby("text", sort=False).agg(
        positions=("token", lambda places: ", ".join(map(str, sorted(set(places))))),
        contexts=("context_id", "nunique"),
        share=("mass", "mean"),
    )
    return found.reset_index()
