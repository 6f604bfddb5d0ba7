"""A table as people read it: in a page, a terminal, LaTeX or Markdown."""

import re
from typing import Any

import pandas as pd

from interp.errors import unknown
from interp.report.wording import listed

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\textquotedbl{}"}
    # After a line's end, LaTeX would read these as the options of that line break.
    | {"[": "{[}", "*": "{*}"}
    | {"−": "$-$", "×": r"$\times$", "→": r"$\rightarrow$", "–": "--", "\n": " ", "\r": " "}
)
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&$~]")


def cell(value: Any) -> str:
    """A table's value as people read it."""
    if isinstance(value, list):
        return listed(map(str, value))
    if value is None:
        return "–"
    if not isinstance(value, float):
        return str(value)
    return "–" if pd.isna(value) else f"{value:z.3f}"


def text_rows(table: pd.DataFrame) -> list[list[str]]:
    """The headings and then each row, with every interval in the cell of its value."""
    names = list(map(str, table.columns))
    columns = {place: list(map(cell, table.iloc[:, place].tolist())) for place in range(len(names))}
    for place, name in enumerate(names):
        if f"{name}_low" in names and f"{name}_high" in names:
            lows, highs = (columns.pop(names.index(f"{name}_{end}")) for end in ("low", "high"))
            columns[place] = list(map(_with_interval, columns[place], lows, highs))
    return [[names[place] for place in columns], *map(list, zip(*columns.values(), strict=True))]


def as_text(table: pd.DataFrame, form: str) -> str:
    """In `latex`, which needs the package booktabs, or in `markdown`."""
    writers = {"latex": _latex, "markdown": _markdown}
    if form not in writers:
        raise unknown("table format", str(form), writers)
    return "\n".join(writers[form](text_rows(table))) + "\n"


def _with_interval(value: str, low: str, high: str) -> str:
    return value if "–" in (low, high) else f"{value} ({low} to {high})"


def _latex(rows: list[list[str]]) -> list[str]:
    def escaped(text: str) -> str:
        return re.sub(r"(?<![\w-])-(?=\d)", "−", text).translate(_LATEX)

    heading, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    opening = [rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\toprule", heading, r"\midrule"]
    return [*opening, *body, r"\bottomrule", r"\end{tabular}"]


def _markdown(rows: list[list[str]]) -> list[str]:
    heading, *body = (
        [_MARKDOWN.sub(r"\\\g<0>", " ".join(text.split())) for text in row] for row in rows
    )
    return [f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body)]
