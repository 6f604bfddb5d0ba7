"""The prompts of the self-instruct procedure, and what can be read from their replies."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from random import Random
from typing import NamedTuple

from interp.dataset.tasks.builtin import DATA
from interp.instructions.metrics import words

PER_REQUEST = 8

_EXAMPLES = 3
_WORDS = range(3, 151)
_END = re.compile(r"^\s*(?:#{3,}|-{3,})\s*$", re.MULTILINE)
_NO_INPUT = re.compile(
    r"-?\Z|\W*(?:none|n/?a|no ?input)(?: needed| required)?\W*?(?:\n|\Z)", re.IGNORECASE
)
_VERDICT = re.compile(r"verdict\W*(yes|no)\b|\A\W*(yes|no)\s*(?:[.,!*]|\Z)", re.IGNORECASE)


def _label(names: str) -> re.Pattern[str]:
    """At the start of a line, with whatever numbering or Markdown a model puts around it."""
    return re.compile(rf"^[ \t#*>\d.)-]*(?:{names})[ \d*]*:\**", re.IGNORECASE | re.MULTILINE)


_INSTRUCTION, _INPUT = _label("instruction"), _label("input")
_UNASKED = _label("output|answer|response|instructions of order")


class Task(NamedTuple):
    instruction: str
    input: str

    @property
    def text(self) -> str:
        return f"{self.instruction}\n\n{self.input}".strip()


Pools = Mapping[int, Sequence[Task]]
"""Tasks by order."""


@cache
def _wording() -> dict[str, str]:
    return tomllib.loads((DATA / "instructions" / "prompts.toml").read_text("utf-8"))


def writing_prompt(order: int, pools: Pools, random: Random, own_examples: bool) -> str:
    """Examples from order 2 upwards. Seeds are asked for without any of their own order."""
    parts = [_wording()["concept"]]
    for shown in range(min(order, 2), order + own_examples):
        tasks = random.sample(pools[shown], min(_EXAMPLES, len(pools[shown])))
        listed = (f"Instruction: {t.instruction}\nInput: {t.input or 'none'}\n###" for t in tasks)
        parts.append(_wording()["examples"].format(order=shown, tasks="\n".join(listed)))
    return "\n\n".join([*parts, _wording()["write"].format(count=PER_REQUEST, order=order)])


def judging_prompt(task: Task) -> str:
    return f"{_wording()['concept']}\n\n{_wording()['judge'].format(instruction=task.instruction)}"


def read_tasks(text: str, whole: bool) -> Iterator[Task]:
    """Only labelled instructions count: a bare list may be the steps of a single one."""
    blocks = _INSTRUCTION.split(text)[1:]
    for number, block in enumerate(blocks, 1):
        body, *closed = _END.split(block, maxsplit=1)
        last = number == len(blocks) and not closed
        if last and not whole:
            return
        instruction, *rest = _INPUT.split(_UNASKED.split(body)[0], maxsplit=1)
        parts = [instruction.strip(), "".join(rest).strip()]
        if last and "\n\n" in parts[len(rest)]:
            return  # More of the task, or a closing remark: nothing tells which.
        if len(words(parts[0])) in _WORDS:
            yield Task(parts[0], "" if _NO_INPUT.match(parts[1]) else parts[1])


def read_verdict(text: str) -> bool | None:
    verdicts = ["".join(groups).lower() for groups in _VERDICT.findall(text)]
    return verdicts[-1] == "yes" if verdicts else None
