"""The report of `sweep`. Which figures it has follows from which axes were varied."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from interp.experiments.sweep.analysis import Sweep
from interp.experiments.sweep.settings import COUNT_AXES, TREATMENT_AXES
from interp.report import style
from interp.report.curves import COLUMNS, COUNT_TITLES, Curves, Measure, curve_rows
from interp.report.parts import Report, Section
from interp.report.wording import side
from interp.runs.data import RunData

_COLUMNS, _FAILURES, _SENTENCES = 3, 15, 4
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
_VALUES = {"accuracy": "accuracy", "logp_answer": "log-probability of the answer"}


def _draw_plan(run: RunData) -> Report:
    table = run.tables["summary"]
    reading = (
        "Tokens are estimated from each cell's first context. Tokens to run count each "
        "context once, and leave out the answers."
    )
    return Report("What the sweep needs", [reading], table, [Section("plan", "Size", table, "")])


def draw(run: RunData) -> Report:
    if run.command == "sweep-plan":
        return _draw_plan(run)
    sweep = Sweep(run.tables["results"], run.tables["cells"])
    counts = [axis for axis in sweep.varied if axis in COUNT_AXES]
    lines = [axis for axis in sweep.varied if axis in TREATMENT_AXES]
    sections = [section for axis in counts for section in _against(sweep, axis, lines)]
    sections += _tables(run, sweep, lines)
    shown = ["model"] * ("model" in sweep.varied) + lines + counts[:1] or ["model"]
    columns = [*shown, "accuracy", "accuracy_low", "accuracy_high"]
    # A style with a chain is handed it before the answer, so styles do not compare on this.
    digest = sweep.means(shown)[columns + ["logp_answer"] * ("style" not in lines)]
    return Report(
        "Does the model compose?",
        list(_findings(sweep, counts, lines)),
        digest,
        sections,
        incomplete=any(run.tables["cells"]["error"]),
    )


def _name(row: pd.Series | dict, axes: Sequence[str]) -> str:
    bare = ("model", "task", "style", "example_order")
    return ", ".join(str(row[a]) if a in bare else f"{a}={row[a]}" for a in axes)


def _averaged(sweep: Sweep, kept: Sequence[str]) -> str:
    rest = [axis for axis in sweep.varied if axis not in kept]
    return f" Averaged over {', '.join(rest)}." if rest else ""


def _findings(sweep: Sweep, counts: list[str], lines: list[str]) -> Iterator[str]:
    for axis in counts + [line for line in lines if line != "query_kind"]:
        apart = ["model", *(line for line in lines if line != axis)]
        by, levels = [*apart, axis], sweep.levels[axis]
        rows = sweep.changes(axis, by)
        rows = rows[rows[axis] == levels[-1]] if axis in counts else rows
        for _, row in rows.head(_SENTENCES).iterrows():
            where = _name(row, [each for each in apart if each in sweep.varied])
            caveat = ": too small to tell" * bool(row["accuracy_low"] <= 0 <= row["accuracy_high"])
            if row["contexts"] == 1:
                caveat = ", in one context, which gives no interval"
            yield (
                f"From {axis}={levels[0]} to {axis}={row[axis]}{f' ({where})' if where else ''}, "
                f"accuracy changes by {style.estimate(row, 'accuracy', '+.2f')}{caveat}."
                f"{_averaged(sweep, by)}"
            )
        if len(rows) > _SENTENCES:
            yield f"differences.csv has the other {len(rows) - _SENTENCES} conditions for {axis}."


def _against(sweep: Sweep, axis: str, lines: list[str]) -> Iterator[Section]:
    by = ["model", *lines, axis]
    means, rest, count = sweep.means(by), _averaged(sweep, by), COUNT_TITLES[axis]
    if means.empty:  # Failed cells left no complete average.
        return
    bands = style.interval_note(means["contexts"].min()) + rest
    yield Section(
        f"accuracy-{axis}",
        f"Accuracy against the {count}",
        _lines(means, axis, "accuracy", ["model"], lines),
        f"The share of queries whose final answer is exactly right. {bands}",
    )
    if len(changes := sweep.changes(axis, by)):
        # Each line starts from no change, or with two values they would all be dots in one place.
        zero = dict.fromkeys(["accuracy", "accuracy_low", "accuracy_high"], 0.0)
        starts = changes.drop_duplicates(by[:-1]).assign(**{axis: sweep.levels[axis][0]}, **zero)
        figure = _lines(pd.concat([starts, changes]), axis, "accuracy", ["model"], lines)
        yield Section(
            f"change-{axis}",
            f"The change from {axis}={sweep.levels[axis][0]}",
            figure.update_yaxes(title_text="change in accuracy", col=1),
            "Each point compares the same queries, with nested examples. A band that stays on one "
            f"side of zero is an effect. {bands}",
        )
    yield Section(
        f"log-probability-{axis}",
        "The right answer's log-probability",
        _lines(means, axis, "logp_answer", ["model"], lines),
        "It still moves where accuracy is zero. Under cot and expcot the right chain is given "
        f"first, which makes the answer easier: compare along a line, not between styles. {bands}",
    )
    yield Section(
        f"classes-{axis}",
        "What the model answers",
        _classes(means, axis, ["model", *lines] if "model" in sweep.varied or not lines else lines),
        "Each output is the composite's answer, one skill's answer (simple1, simple2), a copy of "
        f"the input, partial (only some words or skills done), or other.{rest}",
    )
    if "task" in sweep.varied:
        series = ["model"] * ("model" in sweep.varied) + lines
        each = sweep.means(["task", *series, axis])
        yield Section(
            f"tasks-{axis}",
            "Each task apart",
            _lines(each, axis, "accuracy", ["task"], series),
            style.interval_note(each["contexts"].min()) + _averaged(sweep, ["task", *by]),
        )


def _panels(
    rows: pd.DataFrame, axis: str, panels: list[str]
) -> tuple[go.Figure, list[tuple[pd.DataFrame, int, int]]]:
    groups = [each for _, each in rows.sort_values(axis, kind="stable").groupby(panels, sort=False)]
    height = -(-len(groups) // _COLUMNS)
    figure = make_subplots(
        rows=height,
        cols=min(len(groups), _COLUMNS),
        shared_yaxes="all",
        vertical_spacing=0.35 / height,
        subplot_titles=[style.label(_name(each.iloc[0], panels)) for each in groups],
    )
    figure.update_xaxes(title_text=COUNT_TITLES[axis], tickvals=rows[axis].unique().tolist())
    figure.update_layout(legend_y=1 + 0.1 / height)
    placed = [(each, n // _COLUMNS + 1, n % _COLUMNS + 1) for n, each in enumerate(groups)]
    return style.styled(figure, 60 + 300 * height), placed


def _lines(
    rows: pd.DataFrame, axis: str, value: str, panels: list[str], lines: list[str]
) -> go.Figure:
    names = [_name(row, lines) or _VALUES[value] for row in rows.to_dict("records")]
    looks = dict(zip(names, _looks(rows, lines), strict=True))
    figure, placed = _panels(rows.assign(name=names), axis, panels)
    for panel, row, column in placed:
        for name, each in panel.groupby("name", sort=False):
            tone, dash = looks[name]
            style.add_curve(figure, each, value, name, tone, column, dash, row, axis)
    return figure.update_yaxes(rangemode="tozero").update_yaxes(title_text=_VALUES[value], col=1)


def _looks(rows: pd.DataFrame, lines: list[str]) -> list[tuple[str, str]]:
    """Each row's colour and dash. A kind of query keeps its colour, and dashes tell the rest."""
    rest = [_name(row, [a for a in lines if a != "query_kind"]) for row in rows.to_dict("records")]
    if "query_kind" not in lines:
        tones = dict(zip(dict.fromkeys(rest), cycle(style.SERIES)))
        return [(tones[name], "solid") for name in rest]
    dashes = dict(zip(dict.fromkeys(rest), cycle(_DASHES)))
    return [(style.colour(k), dashes[n]) for k, n in zip(rows["query_kind"], rest, strict=True)]


def _classes(rows: pd.DataFrame, axis: str, panels: list[str]) -> go.Figure:
    figure, placed = _panels(rows, axis, panels)
    for panel, row, column in placed:
        for share in rows.filter(like="share_"):
            name = share.removeprefix("share_")
            style.add_curve(figure, panel, share, name, style.colour(name), column, row=row, x=axis)
    return figure.update_yaxes(rangemode="tozero").update_yaxes(title_text="share", col=1)


def _tables(run: RunData, sweep: Sweep, lines: list[str]) -> Iterator[Section]:
    by = ["model", *lines]
    means, rest = sweep.means(by), _averaged(sweep, by)
    scores = [style.estimate(row, "accuracy") for _, row in means.iterrows()]
    table = means[by].assign(accuracy=scores).join(means.filter(like="share_"))
    yield Section(
        "conditions",
        "Accuracy in each condition",
        table.rename(columns=lambda name: name.removeprefix("share_")),
        f"With its 95% interval over contexts, then the share of each class of output.{rest}",
    )
    if "chain_written" in means:
        chains = means[by].join(means.filter(regex="^(chain|step)")).assign(final=means["accuracy"])
        yield Section(
            "chains",
            "Chains of thought",
            chains.dropna(subset="chain_written"),
            "How often a chain was written, each step was right, and the final answer was. A "
            f"composite's first step only repeats its input.{rest}",
        )
    wrong = run.tables["results"].query("not correct")
    columns = [*sweep.varied, "query", "answer", "output", "class"]
    yield Section(
        "failures",
        "Some wrong answers",
        wrong.iloc[style.spaced(len(wrong), _FAILURES)][columns],
        f"Evenly spaced among the {len(wrong)} wrong answers. results.csv holds every output.",
    )
    if len(failed := run.tables["cells"].query("error != ''")):
        yield Section(
            "failed-cells",
            "Cells that failed",
            failed[[*sweep.varied, "seed", "error"]],
            "So that points stay comparable, a figure leaves out a seed that any of them lacks.",
        )


MEASURES = {
    "accuracy": Measure(
        "Accuracy",
        "accuracy",
        "Where a sweep has several tasks, or varies another count too, its points are their means.",
    ),
}


def curves(runs: Mapping[str, RunData]) -> Curves:
    """A treatment that any run varies gets panels. A run's models get a curve each."""
    sweeps = {name: Sweep(run.tables["results"], run.tables["cells"]) for name, run in runs.items()}
    varied = {axis for sweep in sweeps.values() for axis in sweep.varied}
    panels = [axis for axis in TREATMENT_AXES if axis in varied or axis == "query_kind"]
    for axis in [axis for axis in COUNT_AXES if axis in varied] or ["kc"]:
        for label, sweep in sweeps.items():
            if axis not in sweep.axes:
                continue
            means = sweep.means(["model", *panels, axis]).sort_values(axis, kind="stable")
            for (model, *place), rows in means.groupby(["model", *panels], sort=False):
                named = (
                    f"ablate={v}" if a == "ablate" else v
                    for a, v in zip(panels, place, strict=True)
                )
                own = curve_rows(rows, "accuracy", "accuracy", f"{', '.join(named)} queries")
                name = f"{label}: {model}" if "model" in sweep.varied else label
                yield own.assign(run=name, axis=axis, x=rows[axis].astype(float))[COLUMNS]


def answer(run: RunData) -> str:
    """For `study`: a short answer that says no more than the tests show."""
    changes, (fewest, *_, most) = run.tables["differences"], run.settings["k"]
    if changes.empty or not (changes["k"] == most).any():
        return f"Not known: k={fewest} or k={most} could not be scored."
    row = changes[changes["k"] == most].iloc[0]
    verdict = side(row, "accuracy", 0, "Yes.", "No, they help.", "Too small to tell.")
    return (
        f"{verdict} From {fewest} to {most} examples of each simple task, composite accuracy "
        f"changes by {style.estimate(row, 'accuracy', '+.2f')}, and the right answer's "
        f"log-probability by {style.estimate(row, 'logp_answer', '+.2f')}."
    )
