"""What a task is, and reading one from TOML."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interp.dataset.expressions import Expression, Operator, leaves, parse
from interp.dataset.files import word_list
from interp.dataset.numerals import NUMERALS
from interp.dataset.skills import SKILLS

COMPOSITE = "composite"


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


def read_definition(path: Path) -> Definition:
    """Read a task file. docs/tasks.md describes the format."""
    source = tomllib.loads(path.read_text(encoding="utf-8"))
    skills = source["skills"]
    names = [skill["name"] for skill in skills]
    shapes = {COMPOSITE: parse(source["composite"], names)}
    for number, skill in enumerate(skills, 1):
        shapes[f"simple{number}"] = parse(skill["simple"], names)
    return Definition(
        name=path.stem,
        operators=tuple(_operator(skill) for skill in skills),
        shapes=shapes,
        inputs={name: _words(spec) for name, spec in source["inputs"].items()},
        holds_out_words=source.get("hold_out", "words") == "words",
        irrelevant=_operator(source["irrelevant"]) if "irrelevant" in source else None,
    )


def _operator(skill: dict[str, str]) -> Operator:
    form = skill.get("format", "{x}")
    return Operator(
        name=skill["name"],
        skill=SKILLS[skill["name"]],
        symbol=skill.get("operator", ""),
        format=form,
        nested=skill.get("nested", form),
    )


def _words(spec: dict[str, Any]) -> tuple[str, ...]:
    if "words" in spec:
        words = word_list(spec["words"])
        return tuple(map(str.title, words) if spec.get("title_case") else words)
    first, last = spec["numbers"]
    return tuple(NUMERALS[n] if spec.get("spelled") else str(n) for n in range(first, last + 1))
