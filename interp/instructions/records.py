"""Alpaca-style records with an order and a split, from `make`'s folder or a user's files."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from interp.dataset.files.tables import Row, read_table
from interp.errors import InterpError

SPLITS = ("train", "test")
COLUMNS = ("instruction", "input", "output", "order", "split", "chain", "held_out", "source")

_TEST_SHARE = 1 / 7  # The paper's.
_FLAGS = {"": False, "false": False, "0": False, "no": False, "true": True, "1": True, "yes": True}
_ORDER = re.compile(r"(?:order[\s_-]*)?0*([1-9][0-9]?)(?:[.,]0*)?(?:e\+?0+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Record:
    """An instruction with its input, its right output, and its place in the study."""

    instruction: str
    input: str
    output: str
    order: int
    split: str
    chain: str = ""
    held_out: bool = False
    """Whether its chain is kept out of the training set."""
    source: str = ""

    @property
    def prompt(self) -> tuple[str, str]:
        """What a model is given: equal for records that ask the same."""
        return self.instruction, self.input


@dataclass
class DataSet:
    """Records, and the warnings about them that a run will keep."""

    description: str
    records: list[Record] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def split(self, name: str) -> list[Record]:
        """The records of `train`, of `test`, or with "" those that have no split yet."""
        return [record for record in self.records if record.split == name]

    def warn(self, message: str) -> None:
        """Warn now, and keep the message for the report."""
        self.warnings.append(message)
        warnings.warn(message, stacklevel=3)


def load_records(paths: Sequence[Path]) -> DataSet:
    """The records of these folders and files.

    A record's split is empty if neither its row nor its file's name gives one.
    """
    data = DataSet(", ".join(path.resolve().name for path in paths))
    files = [file for path in paths for file in _files(path)]
    if len({file.resolve() for file in files}) < len(files):
        raise InterpError("The data names one file twice.")
    for file in files:
        data.records += _read(file, data)
    return data


def hold_out(data: DataSet, seed: int) -> None:
    """Split the records that have no split. Those with one prompt stay together."""
    unsplit = data.split("")
    if not unsplit:
        return
    prompts_by_order: dict[int, set[tuple[str, str]]] = {}
    for record in unsplit:
        prompts_by_order.setdefault(record.order, set()).add(record.prompt)
    # Beside a test set, records without a split can only be meant for training.
    tested = {record.order for record in data.split("test")}
    held: set[tuple[str, str]] = set()
    for order, prompts in prompts_by_order.items():
        if order not in tested:
            count = round(_TEST_SHARE * len(prompts))
            held.update(Random(f"{seed} {order}").sample(sorted(prompts), count))
    for index, record in enumerate(data.records):
        if not record.split:
            split = "test" if record.prompt in held else "train"
            data.records[index] = replace(record, split=split)
    held_records = sum(record.prompt in held for record in unsplit)
    data.warn(
        f"{len(unsplit)} records have no split: {held_records} of them are held "
        "out for the test, and the rest are for training."
    )


def records_by_order(records: Sequence[Record]) -> dict[int, list[Record]]:
    """The records of each order, from the lowest order up."""
    orders = sorted({record.order for record in records})
    return {order: [record for record in records if record.order == order] for order in orders}


def order_of(row: Row) -> int:
    """The row's order, which may be written `2`, `2.0` or `order 2`."""
    text = row.filled("order").strip()
    match = _ORDER.fullmatch(text)
    if not match:
        raise row.error(f"order should be a whole number from 1 to 99, not {text[:40]!r}.")
    return int(match[1])


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [path / f"{split}.jsonl" for split in SPLITS]
    if not all(file.is_file() for file in files):
        raise InterpError(f"{path} should hold train.jsonl and test.jsonl. Or name your files.")
    return files


def _read(file: Path, data: DataSet) -> list[Record]:
    rows = read_table(file, [("instruction", "output")], COLUMNS)
    name = file.stem.lower()
    splits = [split for split in SPLITS if split in re.split("[^a-z]+", name)]
    split = splits[0] if len(splits) == 1 else ""
    order = None
    if not any("order" in row.cells for row in rows):
        named = re.findall(r"(?<![a-z])orders?[ _-]?([1-9][0-9]?)(?![0-9]|[_-][0-9])", name)
        order = int(named[0]) if len(named) == 1 else 1
        data.warn(f"{file.name} has no order column: its records count as order {order}.")
    # The published Alpaca set has a few.
    answered = [row for row in rows if row.text("output").strip()]
    if not answered:
        raise rows[0].error("output is empty, here and in every other row.")
    if empty := len(rows) - len(answered):
        data.warn(f"Left out {empty} records of {file.name} whose output is empty.")
    records = [_record(row, order, split) for row in answered]
    if odd := sum("\xa0" in record.instruction + record.input for record in records):
        data.warn(f"{odd} prompts of {file.name} hold no-break spaces, which change their tokens.")
    return records


def _record(row: Row, order: int | None, split: str) -> Record:
    split = row.text("split").strip().lower() or split
    if split not in ("", *SPLITS):
        raise row.error(f"split should be train or test, not {split[:40]!r}.")
    flag = row.text("held_out").strip().lower()
    if flag not in _FLAGS:
        raise row.error(f"held_out should be true or false, not {flag[:40]!r}.")
    return Record(
        instruction=row.filled("instruction"),
        input=row.text("input") if row.text("input").strip() else "",
        output=row.text("output").strip(),
        order=order or order_of(row),
        split=split,
        chain=row.text("chain").strip(),
        held_out=_FLAGS[flag],
        source=row.text("source").strip(),
    )
