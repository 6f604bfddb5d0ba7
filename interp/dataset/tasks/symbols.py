"""Writing a task with other operator symbols."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from interp.dataset.tasks.definition import Definition
from interp.dataset.tasks.expressions import Operator
from interp.errors import InterpError

SPARE = {1: ("&", "%", "$", "!", ";", "|", "^", "~"), 2: ("[ ]", "{ }", "< >", "/ \\")}


def has_operators(task: Definition) -> bool:
    """Whether every skill is written with a symbol."""
    return all(operator.symbol for operator in task.operators)


def chosen_operators(task: Definition, symbols: str | None) -> tuple[Operator, ...]:
    """The task's operators, written with `symbols` (one per skill, between commas) if given."""
    if symbols is None:
        return task.operators
    if not has_operators(task):
        raise InterpError(f"{task.name} has no operators to replace.")
    chosen = [" ".join(symbol.split()) for symbol in symbols.split(",")]
    if len(chosen) != len(task.operators) or not all(map(_fits, chosen, task.operators)):
        usual = ",".join(operator.symbol for operator in task.operators)
        raise InterpError(f"Bad operators {symbols!r}: {task.name} needs a list like {usual!r}.")
    if len(set(chosen)) < len(chosen):
        raise InterpError(f"Bad operators {symbols!r}: each skill needs a symbol of its own.")
    return tuple(
        replace(operator, symbol=symbol)
        for operator, symbol in zip(task.operators, chosen, strict=True)
    )


def _fits(symbol: str, operator: Operator) -> bool:
    """One symbol can stand for any operator, and a bracket only for a bracket."""
    return len(symbol.split()) in (1, len(operator.symbol.split()))


def twins(operators: Sequence[Operator], avoid: Collection[Operator] = ()) -> tuple[Operator, ...]:
    """The same operators with unused symbols of the same form: a bracket for a bracket."""
    used = {part for operator in (*operators, *avoid) for part in operator.symbol.split()}
    result = []
    for operator in operators:
        spares = SPARE[len(operator.symbol.split())]
        symbol = next((spare for spare in spares if used.isdisjoint(spare.split())), None)
        if symbol is None:
            raise InterpError(f"No unused symbol is left to pair with {operator.symbol!r}.")
        used.update(symbol.split())
        result.append(replace(operator, symbol=symbol))
    return tuple(result)
