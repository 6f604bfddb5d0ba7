"""JSON Lines files."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def write_lines(records: Iterable[dict[str, Any]], path: Path) -> None:
    """Write a record per line, as UTF-8."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def read_lines(path: Path) -> list[dict[str, Any]]:
    """The records, past any byte-order mark or blank line that an editor has added."""
    with path.open(encoding="utf-8-sig") as file:
        return [json.loads(line) for line in file if line.strip()]
