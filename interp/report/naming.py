"""Other words in a report: the skills' names for their kinds, or a user's own labels."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
from markupsafe import Markup, escape
from plotly.graph_objects import Figure

from interp.report import style
from interp.report.sections import Report, Section

Rename = Callable[[str], str]

# These hold a prompt's or the model's own words.
_QUOTED_COLUMNS = ("query", "answer", "output", "source_answer", "before", "after", "text")
_OURS_IN_HTML = re.compile(r'(<b>|<p class="finding">)([^<]*)')
_TEXT_KEYS = ("name", "x", "y", "text", "hovertext", "ticktext")


def skill_names(skills: Mapping[str, str]) -> dict[str, str]:
    """What a person reads for `simple1`, and for a probe's `skill1`."""
    names = {kind: skill.replace("-", " ") for kind, skill in skills.items()}
    return names | {kind.replace("simple", "skill"): name for kind, name in names.items()}


def renaming(names: Mapping[str, str], quote: Callable[[str], str] = str) -> Rename:
    """Whole words only, the longest first, and none after a colon, as in `task:simple1`."""
    quoted = {str(quote(old)): str(quote(new)) for old, new in names.items()}
    if not quoted:
        return str
    choices = "|".join(map(re.escape, sorted(quoted, key=len, reverse=True)))
    # An interval's columns must keep the name of their value's.
    pattern = re.compile(rf"(?<![\w:])(?:{choices})(?=_low$|_high$|\W|$)")
    return lambda text: pattern.sub(lambda match: quoted[match[0]], text)


def renamed(report: Report, names: Mapping[str, str]) -> Report:
    """The report in other words. Its figures are changed in place."""
    if not names:
        return report
    rename = renaming(names)
    return replace(
        report,
        findings=list(map(rename, report.findings)),
        digest=_table(report.digest, rename),
        sections=[_section(section, names) for section in report.sections],
    )


def rename_figure(figure: Figure, names: Mapping[str, str]) -> Figure:
    """Its legend, titles, ticks and hover texts, in place."""
    rename = renaming(names, style.label)
    for holder, key in _places(figure):
        if (new := _texts(holder[key], rename)) != holder[key]:
            holder[key] = new
    return figure


def has_words(figure: Figure, words: str) -> bool:
    """Whether `rename_figure` would find them."""
    erase = renaming({words: ""}, style.label)
    return any(_texts(holder[key], erase) != holder[key] for holder, key in _places(figure))


def _places(figure: Figure) -> Iterator[tuple[Any, str]]:
    """Each of its parts that holds text, with the key of that text."""
    traces = [*figure.data, *(trace for frame in figure.frames for trace in frame.data)]
    axes = [*figure.select_xaxes(), *figure.select_yaxes()]
    for holder in [*traces, *figure.layout.annotations, *axes, *(axis.title for axis in axes)]:
        for key in _TEXT_KEYS:
            if key in holder and isinstance(holder[key], str | tuple):
                yield holder, key


def _section(section: Section, names: Mapping[str, str]) -> Section:
    rename, body = renaming(names), section.body
    if isinstance(body, Figure):
        body = rename_figure(body, names)
    elif isinstance(body, pd.DataFrame):
        body = _table(body, rename)
    else:
        in_html = renaming(names, escape)
        body = Markup(_OURS_IN_HTML.sub(lambda match: match[1] + in_html(match[2]), str(body)))
    return replace(section, title=rename(section.title), body=body, reading=rename(section.reading))


def _table(table: pd.DataFrame, rename: Rename) -> pd.DataFrame:
    ours = table.select_dtypes(exclude=["number", "bool"]).columns.difference(_QUOTED_COLUMNS)
    texts = {name: [_texts(value, rename) for value in table[name]] for name in ours}
    return table.assign(**texts).rename(columns=lambda name: _texts(name, rename))


def _texts(value: Any, rename: Rename) -> Any:
    if isinstance(value, tuple | list):  # A heat map's texts are a tuple of lists.
        return type(value)(_texts(item, rename) for item in value)
    return rename(value) if isinstance(value, str) else value
