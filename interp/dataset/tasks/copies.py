"""A task's keys with its tables written out, so that a run can keep the task as it was."""

import warnings
from pathlib import Path
from typing import Any

from interp.dataset.tasks.pairs import read_inputs, read_pairs
from interp.dataset.tasks.task_keys import ReadyMadeKeys, TaskKeys


def self_contained(keys: TaskKeys | ReadyMadeKeys, folder: Path) -> dict[str, Any] | None:
    """Keys that give the same task with no file. None if a skill is a Python function."""
    source = keys.model_dump(exclude_unset=True, exclude_none=True)
    operators = [*source.get("skills", []), source.get("irrelevant", {})]
    if any("function" in operator for operator in operators):
        return None
    # The tables have just been read for the task itself, with any warnings.
    with warnings.catch_warnings(action="ignore"):
        for holder in [*operators, *source.get("tables", {}).values()]:
            for key in holder.keys() & {"table", "train", "test"}:
                holder[key] = read_pairs(holder[key], folder)
        for words in source.get("inputs", {}).values():
            if "table" in words:
                words["values"] = read_inputs(words.pop("table"), folder)
    return source
