"""A user's table, from CSV, TSV, JSON or JSON Lines. Cells stay exactly the text that they hold."""

import csv
import difflib
import io
import json
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from interp.dataset import limits
from interp.dataset.files.encodings import at_line, read_text
from interp.dataset.labels import real_text
from interp.errors import InterpError

_DELIMITERS = ",\t;|"
_TITLE_LINES = 30
_BLANK = re.compile(r"[\s\ufeff]*")

Layouts = Sequence[Sequence[str]]
"""The columns that a table must have, for each form that it may take."""


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, Any]

    def error(self, cause: object) -> InterpError:
        return at_line(self.path, self.line, cause)

    def text(self, column: str) -> str:
        """The cell as written. One that is missing, or JSON's null, is empty."""
        value = self.cells.get(column)
        if isinstance(value, list | dict):
            raise self.error(f"{column} should be text, not a JSON list or object.")
        text = json.dumps(value) if isinstance(value, bool) else value or ""
        try:
            return real_text(text, column)
        except InterpError as error:
            raise self.error(error) from None

    def filled(self, column: str) -> str:
        if not (text := self.text(column)).strip():
            raise self.error(f"{column} is empty.")
        return text

    def nested(self, column: str) -> Any:
        """A list or an object, which a CSV cell holds as JSON. None if the cell is empty."""
        if not isinstance(value := self.cells.get(column), str):
            return value
        try:
            return _DECODER.decode(value) if value.strip() else None
        except (ValueError, RecursionError) as error:
            raise self.error(f"{column} should hold JSON: {error}.") from None

    def several(self, column: str) -> list[str]:
        """A JSON list of texts, or texts with `|` between them."""
        value = self.cells.get(column)
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = self.nested(column)
        values = value if isinstance(value, list) else self.text(column).split("|")
        texts = (Row(self.path, self.line, {column: each}).text(column) for each in values)
        return [text.strip() for text in texts if text.strip()]


def read_table(path: Path, layouts: Layouts, optional: Collection[str] = ()) -> list[Row]:
    """The rows that hold anything, under lower-case column names. Other columns get a warning."""
    text, suffix = read_text(path), path.suffix.lower()
    is_json = suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*\[?\s*\{\s*"', text)
    found = _json_rows(path, text) if is_json else _delimited_rows(path, text, layouts)
    limit = csv.field_size_limit(limits.FILE_BYTES)
    try:
        rows = list(islice(found, limits.ROWS + 1))
    finally:
        csv.field_size_limit(limit)
    if not rows:
        raise InterpError(f"{path} has no rows.")
    if len(rows) > limits.ROWS:
        raise rows[-1].error(f"past the limit of {limits.ROWS:,} rows.")
    columns = list(dict.fromkeys(name for row in rows for name in row.cells))
    layout = next((each for each in layouts if set(each) <= set(columns)), None)
    if layout is None:
        raise rows[0].error(_lacking(columns, layouts))
    others = [name for name in columns if name not in (*layout, *optional)]
    for name in others:
        if meant := difflib.get_close_matches(name, set(optional) - set(columns), 1, cutoff=0.8):
            raise InterpError(f"{path} has a column {name!r}. Call it {meant[0]}, or remove it.")
    if others:
        warnings.warn(f"{path}: ignoring the columns {', '.join(others)}.", stacklevel=2)
    return rows


def _lacking(columns: Sequence[str], layouts: Layouts) -> str:
    wanted = ", or else ".join(", ".join(each) for each in layouts)
    return f"the columns should include {wanted}; found {', '.join(columns)[:200]!r}."


def _name(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().strip("\ufeff\u200b").casefold())


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(named := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"{max(names, key=names.count)!r} occurs twice")
    return named


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON; write null for nothing, or quote it")


# Numbers keep their spelling: 1.50 and 1e3 are what a prompt should show.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=_no_constant, object_pairs_hook=_unique
)


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    """One list of objects, or objects one after another. Read one by one, for their lines."""
    at, counted, line = 0, 0, 1

    def skip(mark: str = "") -> bool:
        nonlocal at, counted, line
        at = _BLANK.match(text, at).end()  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        found = text.startswith(mark, at)
        at += len(mark) * found
        return found

    listed = skip("[")
    while not (skip("]") if listed else skip() and at == len(text)):
        try:
            record, at = _DECODER.raw_decode(text, at)
            if not isinstance(record, dict):
                raise ValueError('a row should be an object, {"column": "text", ...}')
            cells = _unique([(_name(key), value) for key, value in record.items()])
        except json.JSONDecodeError as error:
            raise at_line(path, error.lineno, f"not valid JSON: {error.msg}.") from None
        except (ValueError, RecursionError) as error:
            raise at_line(path, line, f"{error}.") from None
        if any(value not in (None, "") for value in cells.values()):
            yield Row(path, line, cells)
        if listed and not skip(",") and not text.startswith("]", at):
            raise at_line(path, line, "not valid JSON: a comma or the closing ] is missing.")
    if skip() and at < len(text):
        raise at_line(path, line, "not valid JSON: there is more after the closing ].")


def _delimited_rows(path: Path, text: str, layouts: Layouts) -> Iterator[Row]:
    *lines, _ = (text + "\n").split("\n", _TITLE_LINES)
    above, delimiter, names = _header(path, lines, layouts)
    try:
        _unique([(name, None) for name in names if name])
    except ValueError as error:
        raise at_line(path, above + 1, f"the column {error}.") from None
    body = text[sum(map(len, lines[: above + 1])) + above + 1 :]
    spaced = len(names) > 1 and _spaced(path, lines[above], body, delimiter)
    source = io.StringIO(body, newline="\n")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = above + 2
    try:
        for cells in reader:
            again = len(names) > 1 and [_name(cell[:99]) for cell in cells[: len(names)]] == names
            if any(map(str.strip, cells)) and not again:
                if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
                    cause = f"{len(cells)} cells under {len(names)} columns."
                    advice = f"Quote a cell that holds {delimiter!r} or a line break."
                    raise at_line(path, line, f"{cause} {advice}")
                yield Row(path, line, {n: c for n, c in zip(names, cells, strict=False) if n})
            line = above + 2 + reader.line_num
    except csv.Error as error:
        cause = f'a quote is not closed, or not doubled ("") inside its cell: {error}.'
        raise at_line(path, line, cause) from None


def _spaced(path: Path, header: str, body: str, delimiter: str) -> bool:
    """After a header like `a, b, c`, a space belongs to the delimiter and not to the cell."""
    bare = re.compile(rf"{re.escape(delimiter)}(?! |$)", re.MULTILINE)
    if bare.search(header):
        return False
    unquoted = re.sub(r'"[^"]*"', "x", body)
    if bare.search(unquoted) and f"{delimiter} " in unquoted:
        message = (
            f"spaces after {delimiter!r} are skipped, as in the header. Quote a cell to keep them."
        )
        warnings.warn(f"{path}: {message}", stacklevel=2)
    return True


def _header(path: Path, lines: list[str], layouts: Layouts) -> tuple[int, str, list[str]]:
    """The first line that names a layout's columns: its index, its delimiter and its names."""
    wanted = {name for layout in layouts for name in layout}
    nearest: list[tuple[int, int, list[str]]] = []
    for index, line in enumerate(lines):
        splits = {
            each: list(map(_name, next(csv.reader([line], delimiter=each, skipinitialspace=True))))
            for each in _DELIMITERS
            if line.strip()
        }
        for delimiter, names in sorted(splits.items(), key=lambda each: -len(each[1])):
            if any(set(layout) <= set(names) for layout in layouts):
                last = max(place for place, name in enumerate(names) if name)
                return index, delimiter, names[: last + 1]
            nearest.append((len(wanted & set(names)), index, names))
    _, index, names = max(nearest, key=lambda each: each[0], default=(0, 0, []))
    raise at_line(path, index + 1, _lacking(names, layouts))
