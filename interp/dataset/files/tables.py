"""A user's table, in any of its formats. Cells stay exactly the text that they hold."""

import csv
import difflib
import io
import json
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from interp.dataset import limits
from interp.dataset.files.delimited import delimited_rows, sheet_rows
from interp.dataset.files.encodings import read_bytes, read_text, with_plain_line_ends
from interp.dataset.files.json_tables import is_mapping, json_rows, mapping_rows
from interp.dataset.files.rows import Layouts, Row, lacking
from interp.errors import InterpError, first_line

_JSON = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", ".txt", *_JSON, ".xlsx", ".parquet", ".gz")
# Enough past the limit for a sheet's title lines.
_MOST_READ = limits.ROWS + 100


def read_table(path: Path, layouts: Layouts, optional: Collection[str] = ()) -> list[Row]:
    """The rows that hold anything, under lower-case column names. Other columns get a warning."""
    all_rows = _rows(path, layouts)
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
        raise rows[0].error(lacking(columns, layouts))
    others = [name for name in columns if name not in (*layout, *optional)]
    for name in others:
        if meant := difflib.get_close_matches(name, set(optional) - set(columns), 1, cutoff=0.8):
            raise InterpError(f"{path} has a column {name!r}. Call it {meant[0]}, or remove it.")
    if others:
        warnings.warn(f"{path}: ignoring the columns {', '.join(others)}.", stacklevel=2)
    return rows


def table_name(path: Path) -> str:
    """The file's name without its endings."""
    return _unpacked(path).stem


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _rows(path: Path, layouts: Layouts) -> Iterator[Row]:
    suffix = _unpacked(path).suffix.lower()
    if suffix == ".xlsx":
        return sheet_rows(path, _first_sheet(path), layouts)
    if suffix == ".parquet":
        return json_rows(path, _parquet_as_json_lines(path))
    text = read_text(path)
    if suffix not in _JSON and not re.match(r'\s*\[?\s*\{\s*"', text):
        return delimited_rows(path, text, layouts)
    if "input" in layouts[0] and is_mapping(text):
        return mapping_rows(path, text)
    return json_rows(path, text)


def _first_sheet(path: Path) -> list[list[str]]:
    import pandas as pd
    from openpyxl.utils.escape import unescape

    content = io.BytesIO(read_bytes(path))
    with _as_format(path, "an .xlsx workbook"), pd.ExcelFile(content, engine="openpyxl") as book:
        first, *others = book.sheet_names
        sheet = pd.read_excel(
            book, first, header=None, dtype=str, na_filter=False, nrows=_MOST_READ
        )
    if others:
        warnings.warn(f"{path}: reading only its first sheet, {first}.", stacklevel=2)
    if len(sheet) == _MOST_READ:
        raise InterpError(f"{path} is past the limit of {limits.ROWS:,} rows.")
    cells = sheet.fillna("").to_numpy()
    return [[with_plain_line_ends(unescape(cell)) for cell in row] for row in cells]


def _parquet_as_json_lines(path: Path) -> str:
    """So that lists and numbers are read as in JSON."""
    from pyarrow.parquet import ParquetFile

    content = io.BytesIO(read_bytes(path))
    with _as_format(path, "Parquet"):
        file = ParquetFile(content)
        columns = [name for name in file.schema_arrow.names if not name.startswith("__index_level")]
        batches = file.iter_batches(columns=columns)
        records = islice((row for batch in batches for row in batch.to_pylist()), _MOST_READ)
        return "\n".join(json.dumps(record, default=str) for record in records)


@contextmanager
def _as_format(path: Path, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The engines have no error class in common.
        raise InterpError(f"Cannot read {path} as {name}. {first_line(error)}") from None
