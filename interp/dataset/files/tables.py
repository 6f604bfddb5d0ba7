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

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")
PAIR_COLUMNS = ("input", "output", "alternatives")
_DELIMITERS = ",\t;|"
_TITLE_LINES = 30
_BLANKS = re.compile(r"[\s\ufeff]+")

Layouts = Sequence[Sequence[str]]
"""The columns that a table must have, for each form that it may take."""


@dataclass(frozen=True)
class Row:
    """One row of a user's table, which knows its file and line for error messages."""

    path: Path
    line: int
    cells: dict[str, Any]

    def error(self, cause: object) -> InterpError:
        """The error for a mistake in this row."""
        return at_line(self.path, self.line, cause)

    def text(self, column: str) -> str:
        """The cell as written. One that is missing, or JSON's null, is empty."""
        value = self.cells.get(column)
        if isinstance(value, list | dict):
            raise self.error(f"{column} should be text, not a JSON list or object.")
        if isinstance(value, bool):
            value = json.dumps(value)
        try:
            return real_text(value or "", column)
        except InterpError as error:
            raise self.error(error) from None

    def filled(self, column: str) -> str:
        """The cell as written, which must hold more than blanks."""
        text = self.text(column)
        if not text.strip():
            raise self.error(f"{column} is empty.")
        return text

    def nested(self, column: str) -> Any:
        """A list or an object, which a CSV cell holds as JSON. None if the cell is empty."""
        value = self.cells.get(column)
        if not isinstance(value, str):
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
        texts = (Row(self.path, self.line, {column: entry}).text(column) for entry in values)
        return [text.strip() for text in texts if text.strip()]


def read_table(path: Path, layouts: Layouts, optional: Collection[str] = ()) -> list[Row]:
    """The rows that hold anything, under lower-case column names. Other columns get a warning."""
    text, suffix = read_text(path), path.suffix.lower()
    is_json = suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*\[?\s*\{\s*"', text)
    if not is_json:
        all_rows = _delimited_rows(path, text, layouts)
    elif "input" in layouts[0] and _is_mapping(text):
        all_rows = _mapping_rows(path, text)
    else:
        all_rows = _json_rows(path, text)
    usual_limit = csv.field_size_limit(limits.FILE_BYTES)
    try:
        rows = list(islice(all_rows, limits.ROWS + 1))
    finally:
        csv.field_size_limit(usual_limit)
    if not rows:
        raise InterpError(f"{path} has no rows.")
    if len(rows) > limits.ROWS:
        raise rows[-1].error(f"past the limit of {limits.ROWS:,} rows.")
    columns = list(dict.fromkeys(name for row in rows for name in row.cells))
    layout = next((required for required in layouts if set(required) <= set(columns)), None)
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
    wanted = ", or else ".join(", ".join(layout) for layout in layouts)
    return f"the columns should include {wanted}; found {', '.join(columns)[:200]!r}."


def _name(header: str) -> str:
    return re.sub(r"[\s_-]+", "_", header.strip().strip("\ufeff\u200b").casefold())


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    named = dict(pairs)
    if len(named) < len(pairs):
        names = [name for name, _ in pairs]
        repeated = max(names, key=names.count)
        raise ValueError(f"{repeated!r} occurs twice")
    return named


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON; write null for nothing, or quote it")


# Numbers keep their spelling: 1.50 and 1e3 are what a prompt should show.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=_no_constant, object_pairs_hook=_unique
)


class _Cursor:
    """A place in a JSON text, with the number of its line."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._counted_to = 0
        self.line = 1
        """Where the last mark or value started."""

    def at_end(self) -> bool:
        self._skip_blanks()
        return self._position == len(self._text)

    def sees(self, mark: str) -> bool:
        """Whether `mark` comes next, after any blanks."""
        self._skip_blanks()
        return self._text.startswith(mark, self._position)

    def take(self, mark: str) -> bool:
        """Step over `mark` if it comes next, and say whether it did."""
        if not self.sees(mark):
            return False
        self._position += len(mark)
        return True

    def take_value(self) -> Any:
        self._skip_blanks()
        value, self._position = _DECODER.raw_decode(self._text, self._position)
        return value

    def _skip_blanks(self) -> None:
        if blanks := _BLANKS.match(self._text, self._position):
            self._position = blanks.end()
        self.line += self._text.count("\n", self._counted_to, self._position)
        self._counted_to = self._position


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    """One list of objects, or objects one after another. Read one by one, for their lines."""
    cursor = _Cursor(text)
    if not cursor.take("["):
        while not cursor.at_end():
            if row := _json_row(path, cursor):
                yield row
        return
    while not cursor.take("]"):
        if row := _json_row(path, cursor):
            yield row
        if not cursor.take(",") and not cursor.sees("]"):
            raise at_line(path, cursor.line, "not valid JSON: a comma or the closing ] is missing.")
    if not cursor.at_end():
        raise at_line(path, cursor.line, "not valid JSON: there is more after the closing ].")


def _json_row(path: Path, cursor: _Cursor) -> Row | None:
    """The next object, or None if it holds nothing."""
    try:
        record = cursor.take_value()
        if not isinstance(record, dict):
            raise ValueError('a row should be an object, {"column": "text", ...}')
        cells = _unique([(_name(key), value) for key, value in record.items()])
    except json.JSONDecodeError as error:
        raise at_line(path, error.lineno, f"not valid JSON: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise at_line(path, cursor.line, f"{error}.") from None
    if all(value in (None, "") for value in cells.values()):
        return None
    return Row(path, cursor.line, cells)


def _is_mapping(text: str) -> bool:
    """Whether it is one object of words and their answers. `input` may be one of the words."""
    try:
        whole = _DECODER.decode(text.strip())
    except (ValueError, RecursionError):
        return False
    return isinstance(whole, dict) and not set(map(_name, whole)) <= set(PAIR_COLUMNS)


def _mapping_rows(path: Path, text: str) -> Iterator[Row]:
    cursor = _Cursor(text)
    cursor.take("{")
    while not cursor.take("}"):
        word, line = cursor.take_value(), cursor.line
        cursor.take(":")
        answers = cursor.take_value()
        usual, *others = answers if isinstance(answers, list) and answers else [answers]
        yield Row(path, line, {"input": word, "output": usual, "alternatives": others})
        cursor.take(",")


def _delimited_rows(path: Path, text: str, layouts: Layouts) -> Iterator[Row]:
    lines = text.split("\n", _TITLE_LINES)[:_TITLE_LINES]
    header_index, delimiter, names = _header(path, lines, layouts)
    try:
        _unique([(name, None) for name in names if name])
    except ValueError as error:
        raise at_line(path, header_index + 1, f"the column {error}.") from None
    body_start = sum(len(line) + 1 for line in lines[: header_index + 1])
    body = text[body_start:]
    spaced = len(names) > 1 and _spaced(path, lines[header_index], body, delimiter)
    source = io.StringIO(body, newline="\n")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = header_index + 2
    try:
        for cells in reader:
            if _holds_text(cells) and not _repeats_header(cells, names):
                if len(cells) < len(names) or _holds_text(cells[len(names) :]):
                    cause = f"{len(cells)} cells under {len(names)} columns."
                    advice = f"Quote a cell that holds {delimiter!r} or a line break."
                    raise at_line(path, line, f"{cause} {advice}")
                named = {name: cell for name, cell in zip(names, cells, strict=False) if name}
                yield Row(path, line, named)
            line = header_index + 2 + reader.line_num
    except csv.Error as error:
        cause = f'a quote is not closed, or not doubled ("") inside its cell: {error}.'
        raise at_line(path, line, cause) from None


def _holds_text(cells: list[str]) -> bool:
    return any(cell.strip() for cell in cells)


def _repeats_header(cells: list[str], names: list[str]) -> bool:
    """As where two files were joined. In a single column, such a cell may be a word."""
    return len(names) > 1 and [_name(cell[:99]) for cell in cells[: len(names)]] == names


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
    most_matches, nearest_index = -1, 0
    nearest_names: list[str] = []
    for index, line in enumerate(lines):
        if not line.strip():
            continue
        for delimiter, names in _splits(line):
            if any(set(layout) <= set(names) for layout in layouts):
                last = max(place for place, name in enumerate(names) if name)
                return index, delimiter, names[: last + 1]
            matches = len(wanted & set(names))
            if matches > most_matches:
                most_matches, nearest_index, nearest_names = matches, index, names
    raise at_line(path, nearest_index + 1, _lacking(nearest_names, layouts))


def _splits(line: str) -> list[tuple[str, list[str]]]:
    """Each delimiter with the names that it cuts the line into, those with the most first."""
    splits = []
    for delimiter in _DELIMITERS:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        splits.append((delimiter, [_name(cell) for cell in cells]))
    return sorted(splits, key=lambda split: len(split[1]), reverse=True)
