"""What a task is."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from interp.dataset.tasks.expressions import Expression, Operator, leaves
from interp.dataset.tasks.kind_tables import KindTable
from interp.errors import InterpError

COMPOSITE = "composite"


class Template(NamedTuple):
    """An example is these, with the input after the first and the output after the third."""

    opening: str
    closing: str
    """A query ends here. Spaces after it go with the answer, as tokenizers have it."""
    before_answer: str
    after_answer: str

    @classmethod
    def of(cls, text: str) -> "Template":
        """Read a template with the fields `{input}` and `{output}`."""
        match = re.fullmatch(r"(.*)\{input\}(.+)\{output\}(.*)", text, re.DOTALL)
        if not match or len(re.findall(r"\{\w+\}", text)) != 2:
            raise InterpError(
                f"Bad template {text!r}: it needs {{input}}, some text, then {{output}}, and no "
                "other field."
            )
        opening, between, after = match.groups()
        if after and not after.startswith("\n"):
            raise InterpError(
                f"Bad template {text!r}: an answer is read up to a line break, so one must follow "
                "{output} at once. TOML reads \\n only between double quotes."
            )
        closing = between.rstrip(" ")
        return cls(opening, closing, between[len(closing) :], after or "\n\n")


@dataclass(frozen=True, eq=False)
class Definition:
    """Skills with their operators, how they nest, and the words that they work on."""

    name: str
    operators: tuple[Operator, ...]
    shapes: dict[str, Expression]
    """Each kind's expression, over the names in `inputs`. The composite comes first."""
    inputs: dict[str, tuple[str, ...]]
    """The words that each name can stand for."""
    holds_out_words: bool
    """Whether context and queries share no word, or only no whole item."""
    irrelevant: Operator | None
    """The unrelated task that ablations borrow an operator or answers from."""
    template: Template
    description: str | None = None
    """What the operators do, with a skill's name in braces where its symbol goes."""
    chained: bool = False
    """Whether a skill is asked alone on its own table, whose inputs are another skill's results."""
    tables: dict[str, KindTable] = field(default_factory=dict)
    """A ready-made task's rows, by kind. Each of its shapes is then one name, for a whole row."""
    source: dict[str, Any] | None = None
    """Its keys as JSON can hold them, with every table written out. None if it has a function."""

    @property
    def main_kind(self) -> str:
        """The composite, or else the only skill."""
        return next(iter(self.shapes))

    def names(self, kind: str) -> list[str]:
        """The inputs of a kind, from left to right."""
        return list(dict.fromkeys(name for name, _ in leaves(self.shapes[kind])))

    @property
    def simple_kinds(self) -> list[str]:
        """One kind per operator, in the same order."""
        return [kind for kind in self.shapes if kind != COMPOSITE]

    @property
    def skills(self) -> dict[str, str]:
        """The skill that each simple kind stands for."""
        names = [operator.name for operator in self.operators]
        return dict(zip(self.simple_kinds, names, strict=True))
