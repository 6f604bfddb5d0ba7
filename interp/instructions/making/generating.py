"""The self-instruct procedure: seeds, new instructions from examples, a filter, then answers.

Given the replies, it is deterministic. So it resumes by starting again on the replies it has kept.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

from interp.dataset.files.tables import Row, read_table
from interp.dataset.tasks.builtin import DATA
from interp.errors import InterpError
from interp.instructions.making.endpoint import Endpoint, Stopped
from interp.instructions.making.generator_prompts import (
    PER_REQUEST,
    InstructionTask,
    judging_prompt,
    read_tasks,
    read_verdict,
    writing_prompt,
)
from interp.instructions.making.replies import Replies
from interp.instructions.neighbours import Neighbours
from interp.instructions.records import COLUMNS, order_of
from interp.instructions.settings import ORDERS, MakeSettings
from interp.instructions.work import claimed, work_folder
from interp.progress import progress
from interp.runs.atomic import replacing
from interp.runs.jsonl import write_lines
from interp.runs.store import digest

_SOURCE, _REPLIES = "model-labelled", "replies.jsonl"
_DECIDE_REPLIES = {"generator_model", "temperature", "similarity", "seed", "candidates"}
# Requests in a round. Not the concurrency, which may change between a kill and the rerun.
_ROUND = 16
_NEW_SEEDS = 100
_PATIENCE = 50


def generated_records(settings: MakeSettings) -> list[dict[str, Any]]:
    """Records of every order and both splits, written by the generator."""
    seeds, folder = _seeds(settings), work_folder(settings.out)
    rows = read_table(settings.corpus, [("instruction",)], COLUMNS) if settings.corpus else []
    corpus = [_task(row) for row in rows]
    stamp = settings.model_dump(include=_DECIDE_REPLIES)
    with (
        claimed(folder, stamp | {"seeds": digest(seeds), "corpus": digest(corpus)}, _REPLIES),
        closing(Endpoint(settings, Replies(folder / _REPLIES))) as endpoint,
    ):
        procedure = _Procedure(settings, endpoint, seeds)
        try:
            procedure.pick_seeds(corpus)
            procedure.write_seeds()
            procedure.save_seeds(folder / "seeds.jsonl")
            procedure.write_records()
        except Stopped as error:
            counts = ", ".join(str(len(pairs)) for pairs in procedure.answered.values())
            raise InterpError(
                f"{error} Orders 1 to 4 have {counts} records of {procedure.wanted} each, and "
                f"{folder} keeps every reply. Run the same command again to go on."
            ) from None
    if any(procedure.unanswered.values()):
        warnings.warn(
            f"In orders 1 to 4, {', '.join(map(str, procedure.unanswered.values()))} instructions "
            "were replaced because their answers were empty or cut off, which favours short ones.",
            stacklevel=3,
        )
    return list(procedure.records())


def _task(row: Row) -> InstructionTask:
    return InstructionTask(row.filled("instruction").strip(), row.text("input").strip())


def _seeds(settings: MakeSettings) -> dict[int, list[InstructionTask]]:
    path = settings.seeds or DATA / "instructions" / "seeds.jsonl"
    seeds: dict[int, list[InstructionTask]] = {order: [] for order in ORDERS}
    for row in read_table(path, [("instruction", "order")], COLUMNS):
        order = order_of(row)
        if order not in seeds:
            raise row.error(f"a seed's order should be from 1 to 4, not {order}.")
        seeds[order].append(_task(row))
    if not seeds[1] or not (seeds[2] or settings.corpus):
        raise InterpError(f"{path} needs seeds of order 1, and without a corpus, of order 2.")
    return seeds


class _Procedure:
    """The stages in the order of its methods, and the tasks that they have gathered so far."""

    def __init__(
        self, settings: MakeSettings, endpoint: Endpoint, seeds: dict[int, list[InstructionTask]]
    ) -> None:
        self._settings, self._endpoint = settings, endpoint
        self._pools = {order: list(tasks) for order, tasks in seeds.items()}
        self._given = {task for tasks in seeds.values() for task in tasks}
        # One index for all orders, so that no test record has a near twin in any training set.
        self._seen = Neighbours(
            task.instruction.lower() for tasks in seeds.values() for task in tasks
        )
        self._last_gain = 0
        self.unanswered = dict.fromkeys(ORDERS, 0)
        self.wanted = settings.train_records + settings.test_records
        self.answered: dict[int, list[tuple[InstructionTask, str]]] = {
            order: [] for order in ORDERS
        }

    def pick_seeds(self, corpus: list[InstructionTask]) -> None:
        """Add the corpus's instructions that the model takes for order 2."""
        shuffled = self._random("corpus").sample(corpus, len(corpus))
        missing = self._settings.candidates
        while shuffled and missing:
            tasks = [shuffled.pop() for _ in range(min(_ROUND, missing, len(shuffled)))]
            replies = self._endpoint.ask("judge", [judging_prompt(task) for task in tasks])
            verdicts = [read_verdict(reply.text) if reply.whole else None for reply in replies]
            for task, verdict in zip(tasks, verdicts, strict=True):
                if verdict and self._admit(task):
                    self._pools[2].append(task)
                    missing -= 1
            self._check_progress(any(verdict is not None for verdict in verdicts))
        if corpus and missing == self._settings.candidates:
            raise InterpError("The generator found no new instruction of order 2 in the corpus.")

    def write_seeds(self) -> None:
        """Seeds of orders 3 and 4 grow from lower ones: from a corpus's, or where none is given."""
        for order in ORDERS[2:]:
            if self._pools[order] and not self._settings.corpus:
                continue
            wanted = len(self._pools[order]) + min(_NEW_SEEDS, len(self._pools[2]), self.wanted)
            rounds = count()
            while missing := wanted - len(self._pools[order]):
                tasks = self._new_tasks(order, f"seeds {next(rounds)}", missing, same_order=False)
                self._pools[order] += tasks
                self._check_progress(bool(tasks))

    def save_seeds(self, path: Path) -> None:
        lines = [
            {
                **task._asdict(),
                "order": order,
                "source": "given" if task in self._given else _SOURCE,
            }
            for order, tasks in self._pools.items()
            for task in tasks
        ]
        with replacing(path) as draft:
            write_lines(lines, draft)

    def write_records(self) -> None:
        """Write and answer new tasks, round by round, until every order has enough."""
        rounds = count()
        with progress(label="Generating", unit="record", total=self.wanted * len(ORDERS)) as bar:
            while orders := self._unfinished_orders():
                purpose = f"records {next(rounds)}"
                for order in orders:
                    bar.update(self._add_records(order, purpose))

    def records(self) -> Iterator[dict[str, Any]]:
        """The answered tasks, each order split at random into test and training records."""
        for order, answered in self.answered.items():
            shuffled = self._random(f"split {order}").sample(answered, len(answered))
            for place, (task, output) in enumerate(shuffled):
                split = "test" if place < self._settings.test_records else "train"
                facts = {"order": order, "split": split, "source": _SOURCE}
                yield {**task._asdict(), "output": output, **facts}

    def _unfinished_orders(self) -> list[int]:
        return [order for order in ORDERS if len(self.answered[order]) < self.wanted]

    def _add_records(self, order: int, purpose: str) -> int:
        missing = self.wanted - len(self.answered[order])
        tasks = self._new_tasks(order, purpose, missing, same_order=True)
        replies = self._endpoint.ask("answer", [task.text for task in tasks])
        good = [
            (task, reply.text)
            for task, reply in zip(tasks, replies, strict=True)
            if reply.text and reply.whole
        ]
        self.answered[order] += good
        self.unanswered[order] += len(tasks) - len(good)
        self._pools[order] += [task for task, _ in good]
        self._check_progress(bool(good))
        return len(good)

    def _new_tasks(
        self, order: int, purpose: str, most: int, same_order: bool
    ) -> list[InstructionTask]:
        purpose = f"{purpose} of order {order}"
        random = self._random(purpose)
        requests = min(_ROUND, math.ceil(most / PER_REQUEST))
        prompts = [writing_prompt(order, self._pools, random, same_order) for _ in range(requests)]
        tasks: list[InstructionTask] = []
        for reply in self._endpoint.ask(purpose, prompts):
            for task in read_tasks(reply.text, reply.whole):
                if len(tasks) < most and self._admit(task):
                    tasks.append(task)
        return tasks

    def _admit(self, task: InstructionTask) -> bool:
        """Whether the instruction is new. If so, it counts as seen from now on."""
        limit = self._settings.similarity
        # In lower case: a change of case alone does not make an instruction new.
        if self._seen.nearest(task.instruction.lower(), least=limit) >= limit:
            return False
        self._seen.add(task.instruction.lower())
        return True

    def _check_progress(self, gained: bool) -> None:
        """Stop paying a generator that gives nothing."""
        if gained:
            self._last_gain = self._endpoint.received
            return
        idle = self._endpoint.received - self._last_gain
        if idle >= _PATIENCE:
            raise Stopped(
                f"{idle} replies in a row gave nothing new and usable. "
                f"The last was {self._endpoint.latest}."
            )

    def _random(self, purpose: str) -> Random:
        return Random(f"{self._settings.seed} {purpose}")
