"""What a sweep records of its models, which it knows only through its workers."""

from collections.abc import Sequence
from typing import Any

from interp.experiments.sweep.worker import Identity, Scored

_ALWAYS = ("revision", "weights", "dtype", "device", "guard", "layout")
_IF_ANY = ("added_first", "chat_template")


class ModelRecord:
    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self.warnings: list[str] = [identity["fallback"]] if identity["fallback"] else []
        self._layouts: set[str] = set()
        self._guard = "not run, because every cell was stored"

    def add(self, cell: Scored) -> None:
        """The guard, or a long prompt, may have chosen another layout than the config did."""
        self.warnings += [warning for warning in cell.warnings if warning not in self.warnings]
        self._layouts.add(cell.layout)
        self._guard = cell.guard

    def facts(self) -> dict[str, Any]:
        layout = " and ".join(sorted(self._layouts)) or self.identity["layout"]
        return self.identity | {"guard": self._guard, "layout": layout}


def joined_facts(records: Sequence[ModelRecord]) -> dict[str, Any]:
    """Each fact, for one model after another. It is None where no model has it."""
    by_model = [record.facts() for record in records]
    joined: dict[str, Any] = dict.fromkeys(_ALWAYS)
    for fact in (*_ALWAYS, *_IF_ANY):
        values = [facts.get(fact) for facts in by_model]
        if any(values):
            joined[fact] = ", ".join(value or "none" for value in values)
    joined["layout"] = joined["layout"] or ""
    return joined
