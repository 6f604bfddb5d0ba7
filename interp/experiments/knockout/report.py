"""The report of `knockout`. What fresh contexts confirm comes first, and apart from the scan."""

from collections.abc import Iterator, Mapping

import pandas as pd
import plotly.graph_objects as go

from interp.experiments.knockout.analysis import BASELINE
from interp.report import style
from interp.report.curves import Curves, Measure, curve_rows, over_depth
from interp.report.panels import head_maps, panels
from interp.report.parts import Report, Section
from interp.report.prompt import prompt_section
from interp.report.wording import ONE_CONTEXT
from interp.runs.data import RunData

_CHANGES = {
    "accuracy_change": "change in accuracy",
    "logp_change": "change in the answer's log-probability",
}
_SOURCES = {"query": "the query", "answer": "the answer", "both": "the query and the answer"}
_SHOWN = 15


def draw(run: RunData) -> Report:
    summary = run.tables["summary"]
    is_fresh = summary["stage"].isin(["confirm", "control"])
    fresh, scan = summary[is_fresh], summary[~is_fresh & (summary["condition"] != BASELINE)]
    note = style.interval_note(fresh["contexts"].min(), run.own_prompts)
    digest = in_numbers(fresh)
    sections = [
        Section(
            "confirmed",
            "Effects on fresh contexts",
            _forest(fresh[fresh["condition"] != BASELINE], scan),
            "Each row compares the same queries with and without the change, decoded freely on "
            "contexts that no scan has seen. Quote these figures: a scan's best are partly luck. A "
            f"filled point is clear of zero after correcting for the number of tests. {note}",
        ),
        Section(
            "conditions",
            "The same in numbers",
            digest,
            "Controls delete the blocked examples, or block equally many examples of one kind.",
        ),
        _classes(run.tables["classes"]),
        *_scan(scan, note),
        _outputs(run.tables["results"], fresh["condition"].iloc[1]),
        prompt_section(run.episodes[0]),
    ]
    findings = list(_findings(run, fresh, scan))
    return Report("What does attention to these examples cause?", findings, digest, sections)


def in_numbers(fresh: pd.DataFrame) -> pd.DataFrame:
    return fresh[["stage", "condition", "accuracy"]].assign(
        **{title: _estimates(fresh, value) for value, title in _CHANGES.items()}
    )


def _estimates(rows: pd.DataFrame, value: str) -> list[str]:
    return [
        "–" if row["condition"] == BASELINE else style.estimate(row, value, "+.2f")
        for _, row in rows.iterrows()
    ]


def _findings(run: RunData, fresh: pd.DataFrame, scan: pd.DataFrame) -> Iterator[str]:
    settings, before = run.settings, fresh.iloc[0]
    kinds = " and ".join(settings["block"])
    parts = f"the {' and '.join(settings['parts'])} parts of " if settings["parts"] else ""
    yield (
        f"Attention from {_SOURCES[settings['source']]} to {parts}{kinds} "
        f"examples is blocked. Without that, accuracy on {before['queries']} fresh "
        f"{settings['query_kind']} queries is {style.estimate(before, 'accuracy')}."
    )
    tested = fresh[fresh["stage"] == "confirm"].iloc[1:]
    # The scan's first of each sort, so that the fresh contexts choose nothing.
    for _, row in (
        tested.groupby([tested["layer"] < 0, tested["head"] < 0], sort=False).head(1).iterrows()
    ):
        scanned = scan.loc[scan["condition"] == row["condition"], "accuracy_change"]
        yield (
            f"In {row['condition']}, accuracy goes to {row['accuracy']:.2f}: it "
            f"{_verdict(row, 'accuracy_change')}. The answer's log-probability "
            f"{_verdict(row, 'logp_change')}."
            + "".join(f" The scan had given {each:+.2f} in accuracy." for each in scanned)
        )
    deleted = fresh[(fresh["stage"] == "control") & fresh["condition"].str.startswith("deleted")]
    if len(deleted):
        closed, kept = deleted["accuracy"]
        yield (
            f"With those examples deleted, accuracy is {closed:.2f} with the gaps closed, and "
            f"{kept:.2f} with positions kept."
        )


def _verdict(row: pd.Series, value: str) -> str:
    amount = style.estimate(row, value, "+.2f")
    if row[f"{value}_clear"]:
        return f"clearly {'rises' if row[value] > 0 else 'falls'}, by {amount}"
    why = "in one context, which gives no interval"
    if row["contexts"] > 1:
        why = "too little to tell after correcting for the number of tests"
    return f"changes by {amount}, {why}"


def _forest(rows: pd.DataFrame, scan: pd.DataFrame) -> go.Figure:
    figure = panels(list(_CHANGES.values()), 60 + 28 * len(rows), shared_yaxes=True)
    rows = rows.assign(place=range(len(rows)))
    scanned = rows[["condition", "place"]].merge(scan)
    for column, value in enumerate(_CHANGES, 1):
        shared = {"mode": "markers", "row": 1, "col": column, "showlegend": column == 1}
        figure.add_scatter(
            x=scanned[value].tolist(),
            y=(scanned["place"] + 0.25).tolist(),
            name="in the scan",
            marker={"color": style.GREY, "symbol": "x-thin-open", "size": 7},
            hovertemplate="%{x:.3f}",
            **shared,
        )
        for stage, own in rows.groupby("stage"):
            tone = style.INK if stage == "confirm" else style.SKY
            figure.add_scatter(
                x=own[value].tolist(),
                y=own["place"].tolist(),
                name="on fresh contexts" if stage == "confirm" else "control",
                error_x=style.error_bars(own, value, color=tone, width=0),
                marker={
                    "color": [tone if clear else "white" for clear in own[f"{value}_clear"]],
                    "line": {"color": tone, "width": 2},
                    "size": 9,
                },
                hovertemplate="%{x:.3f}",
                **shared,
            )
    return style.named_rows(figure, rows["condition"]).update_xaxes(rangemode="tozero")


def _classes(classes: pd.DataFrame) -> Section:
    figure = go.Figure()
    for name, own in classes.groupby("class"):
        figure.add_bar(
            x=own["share"].tolist(),
            y=list(range(len(own))),
            orientation="h",
            name=style.label(name),
            marker_color=style.colour(name),
            hovertext=[f"change {text}" for text in _estimates(own, "change")],
            hovertemplate="%{x:.2f}, %{hovertext}",
        )
    names = classes["condition"].drop_duplicates()
    figure = style.styled(style.named_rows(figure, names), 130 + 28 * len(names))
    figure.update_layout(barmode="stack", legend={"traceorder": "normal", "y": 1.02})
    return Section(
        "classes",
        "What the model answers",
        figure.update_xaxes(title_text="share of outputs", range=[0, 1]),
        "Each output is the right answer, or other. Hover for the change."
        if set(classes["class"]) <= {"answer", "other"}
        else "Each output is the composite's answer, one skill's answer (simple1, simple2), a "
        "copy of the input, partial (only some words or skills done), or other. Hover for the "
        "change.",
    )


def _scan(scan: pd.DataFrame, note: str) -> Iterator[Section]:
    layers, heads = (scan[scan["stage"] == stage] for stage in ("layer scan", "head scan"))
    if len(layers):
        figure = panels(list(_CHANGES.values()))
        for column, (value, title) in enumerate(_CHANGES.items(), 1):
            style.add_curve(figure, layers, value, title, style.INK, column)
        yield Section(
            "layers",
            "The scan: one layer at a time",
            figure.update_layout(showlegend=False),
            "The answer is forced here, and counts as right if each of its tokens is the model's "
            f"first choice. The bands are not corrected for the number of layers. {note}",
        )
    if len(heads):
        maps = {t: style.head_map(heads, v, 0, heads[f"{v}_clear"]) for v, t in _CHANGES.items()}
        yield Section(
            "heads",
            "The scan: one head at a time",
            head_maps(maps, shared=False),
            "In the strongest layers. Red means that blocking helps. A dot marks a change that is "
            "clear of zero after correcting for the number of heads.",
        )


def _outputs(results: pd.DataFrame, condition: str) -> Section:
    fresh = results[results["stage"] == "confirm"]
    before, after = (
        fresh[fresh["condition"] == name].reset_index(drop=True) for name in (BASELINE, condition)
    )
    table = before[["query", "answer"]].assign(before=before["output"], after=after["output"])
    changed = table[table["before"] != table["after"]]
    return Section(
        "outputs",
        f"Outputs before and after blocking in {condition}",
        changed.iloc[style.spaced(len(changed), _SHOWN)],
        f"Evenly spaced among the {len(changed)} of {len(table)} outputs that changed. results.csv "
        "holds every query under every condition.",
    )


MEASURES = {
    "knockout": Measure(
        "Blocking attention in one layer at a time",
        "change",
        "This is the scan, whose largest changes are partly luck. Quote those on fresh contexts.",
        one_scale=False,
    ),
}


def curves(runs: Mapping[str, RunData]) -> Curves:
    """What `compare` overlays."""
    return over_depth(runs, _curves_of)


def _curves_of(run: RunData) -> Curves:
    rows = run.tables["summary"].query("stage == 'layer scan' and layer >= 0")
    if len(rows):
        yield curve_rows(rows, "accuracy_change", "knockout", "accuracy")
        yield curve_rows(rows, "logp_change", "knockout", "the answer's log-probability")


def answer(run: RunData) -> str:
    """For `study`: a short answer that says no more than the tests show."""
    fresh = run.tables["summary"].query("stage == 'confirm'")
    before, tested = fresh.iloc[0], fresh.iloc[1:]
    if before["accuracy"] == 1:
        return f"There are no errors in {before['queries']} composite queries."
    # Every row here is corrected for the number of tests, so any that is clear may be named.
    helps = {
        value: tested[tested[f"{value}_clear"] & (tested[value] > 0)]
        for value in ("accuracy_change", "logp_change")
    }
    if len(rows := helps["accuracy_change"]):
        verdict = "Attention to simple examples causes some."
    elif len(rows := helps["logp_change"]):
        verdict = "Attention to simple examples makes the right answer less likely."
    else:
        rows, verdict = tested, "No cause is confirmed." if before["contexts"] > 1 else ONE_CONTEXT
    row, them = rows.iloc[0], "simple examples" if rows is tested else "them"
    unclear = "" if row["accuracy_change_clear"] else ", too little to tell after correction"
    text = (
        f"{verdict} Blocking attention to {them} in {row['condition']} takes accuracy on fresh "
        f"contexts from {before['accuracy']:.2f} to {row['accuracy']:.2f}, a change of "
        f"{style.estimate(row, 'accuracy_change', '+.2f')}{unclear}. The right answer's "
        f"log-probability changes by {style.estimate(row, 'logp_change', '+.2f')}."
    )
    results = run.tables["results"]
    unblocked = results[(results["stage"] == "confirm") & (results["condition"] == BASELINE)]
    errors = unblocked.loc[~unblocked["correct"], "class"].value_counts()
    return (
        f"{text} The commonest class of error is {errors.index[0]}: {errors.iloc[0]} of "
        f"{errors.sum()}."
    )
