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


class InstructionTask(NamedTuple):
    """An instruction with its input, before it has an answer."""

    instruction: str
    input: str

    @property
    def text(self) -> str:
        return f"{self.instruction}\n\n{self.input}".strip()


TasksByOrder = Mapping[int, Sequence[InstructionTask]]


@cache
def _wording() -> dict[str, str]:
    return tomllib.loads((DATA / "instructions" / "prompts.toml").read_text("utf-8"))


def writing_prompt(order: int, pools: TasksByOrder, random: Random, same_order: bool) -> str:
    """Ask for new tasks of an order, after examples from order 2 upwards.

    The examples include the order itself only with `same_order`: seeds are asked for without.
    """
    wording = _wording()
    parts = [wording["concept"]]
    highest = order if same_order else order - 1
    for shown in range(min(order, 2), highest + 1):
        tasks = random.sample(pools[shown], min(_EXAMPLES, len(pools[shown])))
        examples = "\n".join(
            f"Instruction: {task.instruction}\nInput: {task.input or 'none'}\n###" for task in tasks
        )
        parts.append(wording["examples"].format(order=shown, tasks=examples))
    parts.append(wording["write"].format(count=PER_REQUEST, order=order))
    return "\n\n".join(parts)


def judging_prompt(task: InstructionTask) -> str:
    """Ask whether the task's instruction is of order 2."""
    return f"{_wording()['concept']}\n\n{_wording()['judge'].format(instruction=task.instruction)}"


def read_tasks(text: str, whole: bool) -> Iterator[InstructionTask]:
    """The tasks in a reply, which is `whole` unless it was cut off.

    Only labelled instructions count: a bare list may be the steps of a single one.
    """
    blocks = _INSTRUCTION.split(text)[1:]
    for number, block in enumerate(blocks, 1):
        open_ended = number == len(blocks) and not _END.search(block)
        if open_ended and not whole:
            return
        body = _END.split(block, maxsplit=1)[0]
        body = _UNASKED.split(body)[0]
        fields = [field.strip() for field in _INPUT.split(body, maxsplit=1)]
        if open_ended and "\n\n" in fields[-1]:
            return  # More of the task, or a closing remark: nothing tells which.
        instruction = fields[0]
        has_input = len(fields) > 1 and not _NO_INPUT.match(fields[1])
        if len(words(instruction)) in _WORDS:
            yield InstructionTask(instruction, fields[1] if has_input else "")


def read_verdict(text: str) -> bool | None:
    """The last yes or no in a reply to `judging_prompt`, or None if it has neither."""
    verdicts = ["".join(groups).lower() for groups in _VERDICT.findall(text)]
    return verdicts[-1] == "yes" if verdicts else None
