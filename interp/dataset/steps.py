"""A composite query taken apart: what lies between its skills, and each skill asked alone."""

from collections.abc import Iterator

from interp.dataset.episode import Query
from interp.dataset.sampling.cases import Case
from interp.dataset.sampling.pools import Item
from interp.dataset.sampling.sampler import Sampler
from interp.dataset.tasks.definition import COMPOSITE, Definition
from interp.dataset.tasks.expressions import (
    Application,
    Expression,
    bind,
    evaluate,
    leaves,
    slots_in,
    step_order,
)
from interp.dataset.tasks.skills import WordSkill


def intermediate_results(task: Definition, query: Query) -> list[str]:
    """The words after each skill but the last. Skills that work side by side have none."""
    expression = _expression(task, query)
    if all(len(slots) < 2 for _, slots in leaves(expression)):
        return []
    order = step_order(expression)
    return [
        " ".join(evaluate(expression, task.operators, order[:done])[0])
        for done in range(1, len(order))
    ]


def single_steps(sampler: Sampler, query: Query) -> Iterator[Case]:
    """A simple query for every use of a skill, on the words that it gets in the composite."""
    task = sampler.task
    for application in _applications(_expression(task, query)):
        slot, kind = application.slot, task.simple_kinds[application.slot]
        operands = tuple(
            evaluate(operand, task.operators, slots_in(operand))[0]
            for operand in application.operands
        )
        choices = [operands]
        # Where the examples show the skill on one word, it is asked so.
        if isinstance(task.operators[slot].skill, WordSkill) and len(task.names(kind)) == 1:
            choices = [((word,),) for word in operands[0]]
        for chosen in choices:
            words = tuple(word for operand in chosen for word in operand)
            item = Item((Application(slot, chosen),), words, query.fold)
            yield Case(kind, item, sampler.operators, frozenset({slot}))


def _expression(task: Definition, query: Query) -> Expression:
    return bind(task.shapes[COMPOSITE], dict(zip(task.names(COMPOSITE), query.items, strict=True)))


def _applications(expression: Expression) -> Iterator[Application]:
    """The innermost come first."""
    for node in expression:
        if isinstance(node, Application):
            for operand in node.operands:
                yield from _applications(operand)
            yield node
