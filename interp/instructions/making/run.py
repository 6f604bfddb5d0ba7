"""`instructions make`: training and test records of orders 1 to 4."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from interp.errors import InterpError
from interp.instructions.extra import require
from interp.instructions.making.chained import chained_records
from interp.instructions.records import SPLITS
from interp.instructions.settings import ORDERS, MakeSettings
from interp.runs.atomic import replacing
from interp.runs.folder import LEFT_BY_FILE_BROWSERS
from interp.runs.jsonl import write_lines
from interp.settings.base import takes

_DESCRIPTION = "dataset.json"
_OWN = {_DESCRIPTION, "train.jsonl", "test.jsonl"}


@takes(MakeSettings)
def make(**options: Any) -> Path:
    """Write `train.jsonl` and `test.jsonl` into the folder `out`, and return it.

    With a generator, its replies are kept in `<out>-work`, and the same call again resumes.
    """
    settings = MakeSettings.of(**options)
    _check_destination(settings.out, settings.overwrite)
    if settings.generator:
        require("openai", "rouge_score", "sacrebleu")
        from interp.instructions.making.generating import generated_records

        records = generated_records(settings)
    else:
        counts = {"train": settings.train_records, "test": settings.test_records}
        records = [
            record
            for split, count in counts.items()
            for order in ORDERS
            for record in chained_records(order, split, count, settings.seed)
        ]
    description = {"interp-compose": version("interp-compose"), "settings": settings.recorded()}
    _check_destination(settings.out, settings.overwrite)  # Hours may have passed.
    with replacing(settings.out) as draft:
        draft.mkdir()
        for split in SPLITS:
            write_lines((r for r in records if r["split"] == split), draft / f"{split}.jsonl")
        (draft / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n", "utf-8")
    return settings.out


def _check_destination(folder: Path, overwrite: bool) -> None:
    """Only a data set that `make` wrote is ever replaced."""
    if folder.resolve() == Path.cwd():
        raise InterpError("Cannot save over the current folder. Name a folder inside it.")
    if folder.exists() and not folder.is_dir():
        raise InterpError(f"Cannot save to {folder}: it is a file, and a data set is a folder.")
    held = {path.name for path in folder.glob("*")} - LEFT_BY_FILE_BROWSERS
    if held and held != _OWN:
        raise InterpError(f"{folder} holds files of your own, so it is never replaced.")
    if held and not overwrite:
        raise InterpError(f"{folder} already holds a data set. Choose another, or overwrite it.")
