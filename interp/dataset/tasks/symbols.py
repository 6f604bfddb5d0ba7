"""Writing a task with other operator symbols."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from interp.dataset.tasks.definition import Definition
from interp.dataset.tasks.expressions import Operator
from interp.errors import InterpError

_SPARE = {1: ("&", "%", "$", "!", ";", "|", "^", "~"), 2: ("[ ]", "{ }", "< >", "/ \\")}


def has_operators(task: Definition) -> bool:
    return all(operator.symbol for operator in task.operators)


def chosen_operators(task: Definition, symbols: str | None) -> tuple[Operator, ...]:
    """The task's operators, written with `symbols` (one per skill, between commas) if given."""
    if symbols is None:
        return task.operators
    if not has_operators(task):
        raise InterpError(f"{task.name} has no operators to replace.")
    chosen = [" ".join(symbol.split()) for symbol in symbols.split(",")]
    own = ",".join(operator.symbol for operator in task.operators)
    if len(chosen) != len(task.operators) or any(
        len(symbol.split()) not in (1, len(operator.symbol.split()))
        for symbol, operator in zip(chosen, task.operators, strict=True)
    ):
        raise InterpError(f"Bad operators {symbols!r}: {task.name} needs a list like {own!r}.")
    if len(set(chosen)) < len(chosen):
        raise InterpError(f"Bad operators {symbols!r}: each skill needs a symbol of its own.")
    return tuple(replace(o, symbol=s) for o, s in zip(task.operators, chosen, strict=True))


def twins(operators: Sequence[Operator], avoid: Collection[Operator] = ()) -> tuple[Operator, ...]:
    """The same operators with unused symbols of the same form: a bracket for a bracket."""
    used = {part for operator in (*operators, *avoid) for part in operator.symbol.split()}
    result = []
    for operator in operators:
        form = _SPARE[len(operator.symbol.split())]
        symbol = next((each for each in form if used.isdisjoint(each.split())), None)
        if symbol is None:
            raise InterpError(f"No unused symbol is left to pair with {operator.symbol!r}.")
        used.update(symbol.split())
        result.append(replace(operator, symbol=symbol))
    return tuple(result)
