"""The rows of a JSON list, of JSON Lines, or of a mapping from words to answers."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from interp.dataset.files.encodings import at_line
from interp.dataset.files.rows import DECODER, Row, column_name, unique

_BLANKS = re.compile(r"[\s\ufeff]+")
_PAIR_COLUMNS = {"input", "output", "alternatives"}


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
        value, self._position = DECODER.raw_decode(self._text, self._position)
        return value

    def _skip_blanks(self) -> None:
        if blanks := _BLANKS.match(self._text, self._position):
            self._position = blanks.end()
        self.line += self._text.count("\n", self._counted_to, self._position)
        self._counted_to = self._position


def json_rows(path: Path, text: str) -> Iterator[Row]:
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
        cells = unique([(column_name(key), value) for key, value in record.items()])
    except json.JSONDecodeError as error:
        raise at_line(path, error.lineno, f"not valid JSON: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise at_line(path, cursor.line, f"{error}.") from None
    if all(value in (None, "") for value in cells.values()):
        return None
    return Row(path, cursor.line, cells)


def is_mapping(text: str) -> bool:
    """Whether it is one object of words and their answers. `input` may be one of the words."""
    try:
        whole = DECODER.decode(text.strip())
    except (ValueError, RecursionError):
        return False
    return isinstance(whole, dict) and not set(map(column_name, whole)) <= _PAIR_COLUMNS


def mapping_rows(path: Path, text: str) -> Iterator[Row]:
    cursor = _Cursor(text)
    cursor.take("{")
    while not cursor.take("}"):
        word, line = cursor.take_value(), cursor.line
        cursor.take(":")
        answers = cursor.take_value()
        usual, *others = answers if isinstance(answers, list) and answers else [answers]
        yield Row(path, line, {"input": word, "output": usual, "alternatives": others})
        cursor.take(",")
