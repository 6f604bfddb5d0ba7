"""The figures of `attention`."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.subplots import make_subplots

from interp.dataset.labels import OUR_GROUPS
from interp.report import style
from interp.report.prompt import card, cards, example_heading
from interp.runs.data import RunData

_COLUMNS, _MOST_PANELS, _LINE_CHARACTERS = 4, 8, 120


class View:
    """A run's figures, with one colour for each kind."""

    def __init__(self, run: RunData) -> None:
        self._run, self._tone = run, style.palette(run.episodes)
        self.asking = run.tables["summary"]["query_kind"].unique().tolist()[:_MOST_PANELS]
        """The kinds of query that get a panel."""
        self.lead = self.asking[0]
        """The kind that figures with room for one show: in a task, the composite."""

    def led(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows from the leading kind of query to anything that has tokens."""
        return table[(table["query_kind"] == self.lead) & (table["tokens"] > 0)]

    def bars(self, rows: pd.DataFrame) -> go.Figure:
        asking = self.asking if self._run.own_prompts else [self.lead]
        figure, places = _panels(asking, "from {} queries", 340)
        rows = rows[rows["query_kind"].isin(asking)]
        for (kind, group), each in rows.groupby(["query_kind", "group"], sort=False):
            value, name = each["per_token"], style.label(_name(group))
            figure.add_bar(
                x=[f"layer {layer}" for layer in each["layer"]],
                y=value.tolist(),
                error_y={"array": (each["per_token_high"] - value).tolist(), "thickness": 1},
                name=name,
                legendgroup=name,
                marker_color=self._tone(group),
                showlegend=all(trace.name != name for trace in figure.data),
                row=places[kind][0],
                col=places[kind][1],
            )
        figure.update_yaxes(exponentformat="none")
        return figure.update_yaxes(title_text="attention per token", col=1)

    def curves(self, rows: pd.DataFrame, measure: str) -> go.Figure:
        return self._curves(rows, measure, "query_kind", self.asking, "from {} queries")

    def parts(self, rows: pd.DataFrame) -> go.Figure:
        names = rows["part"].unique().tolist()[:_MOST_PANELS]
        return self._curves(rows, "enrichment", "part", names, "{}")

    def _curves(
        self, rows: pd.DataFrame, measure: str, by: str, names: list[str], title: str
    ) -> go.Figure:
        figure, places = _panels(names, title, 380)
        for (name, group), each in rows[rows[by].isin(names)].groupby([by, "group"], sort=False):
            row, column = places[name]
            style.add_curve(figure, each, measure, _name(group), self._tone(group), column, row=row)
        return figure.update_yaxes(rangemode="tozero").update_yaxes(title_text=measure, col=1)

    def shaded(self, start: int) -> Markup:
        """page.js does the shading, from each token's weight in every layer."""
        tokens, layers = self._run.tables["tokens"], self._run.arrays["layers"]
        weights = self._run.arrays["token_attention"][0].mean(axis=1)
        tokens = tokens[tokens["kind"] != ""]
        # Blanks between labelled examples stay with the one before, and get no card of their own.
        loose = (tokens["example"] < 0) & (tokens["text"].str.strip() == "")
        owner = tokens["example"].mask(loose).ffill().bfill().fillna(-1)
        examples = []
        for _, rows in tokens.groupby((owner != owner.shift()).cumsum()):
            spans = [
                Markup('<span class="{}" data-weights="{}">{}</span>').format(
                    "sink" if row.group == "sink" else "token",
                    " ".join(f"{weight:.3g}" for weight in weights[:, row.token]),
                    row.text.replace("\n", "⏎") + "\n" * ("\n" in row.text and not last),
                )
                for row, last in zip(rows.itertuples(), _trailing_blanks(rows["text"]), strict=True)
            ]
            number, kind = rows.loc[rows["example"].idxmax(), ["example", "kind"]]
            heading = example_heading(number, kind)
            examples.append(card(kind, heading, Markup().join(spans), 0, self._tone))
        slider = Markup(
            '<label><input type="range" id="shade" max="{}" value="{}" data-layers="{}"> '
            "layer <output></output></label>"
        ).format(len(layers) - 1, start, " ".join(map(str, layers)))
        return slider + cards(examples)


def recency(rows: pd.DataFrame) -> go.Figure:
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


def _name(group: str) -> str:
    return group if group in OUR_GROUPS else f"{group} examples"


def _panels(
    names: Sequence[str], title: str, height: int
) -> tuple[go.Figure, dict[str, tuple[int, int]]]:
    """A figure with a panel for each name, and each one's row and column."""
    columns, rows = min(len(names), _COLUMNS), -(-len(names) // _COLUMNS)
    titles = [style.label(title.format(name), _LINE_CHARACTERS // columns - 4) for name in names]
    figure = make_subplots(rows, columns, shared_yaxes="all", subplot_titles=titles)
    places = {name: (n // columns + 1, n % columns + 1) for n, name in enumerate(names)}
    return style.styled(figure, height * rows).update_layout(legend_y=1 + 0.1 / rows), places


def _trailing_blanks(texts: pd.Series) -> pd.Series:
    return (texts.str.strip() == "")[::-1].cummin()[::-1]
