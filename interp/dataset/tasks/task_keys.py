"""The keys of a task file, which are also the arguments of `interp.task`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
)

from interp.dataset import limits
from interp.errors import InterpError, unknown

FORMAT_VERSION = 1
TEMPLATE = "input: {input}\noutput: {output}\n\n"


class _Keys(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class InputKeys(_Keys):
    words: str | None = None
    table: Path | None = None
    values: list[str] | None = Field(None, min_length=1, max_length=limits.ROWS)
    numbers: tuple[StrictInt, StrictInt] | None = None
    title_case: StrictBool = False
    spelled: StrictBool = False


class OperatorKeys(_Keys):
    name: str
    table: Path | None = None
    function: Callable[..., Any] | None = None
    whole: StrictBool = False
    operator: str = ""
    format: str | None = None


class SkillKeys(OperatorKeys):
    nested: str | None = None
    simple: str | None = None


def _listed(value: Any) -> Any:
    """A bare list of words stands for `{values = [...]}`."""
    if isinstance(value, set | frozenset):
        raise InterpError("a set's order changes between runs: give a sorted list")
    return value if isinstance(value, dict) else {"values": value}


class TaskKeys(_Keys):
    format_version: StrictInt = Field(FORMAT_VERSION, ge=1)
    composite: str = Field(max_length=500)
    template: str = TEMPLATE
    description: str | None = Field(None, max_length=limits.DESCRIPTION_CHARACTERS)
    hold_out: Literal["words", "items"] = "words"
    inputs: dict[str, Annotated[InputKeys, BeforeValidator(_listed)]]
    skills: list[SkillKeys] = Field(min_length=2, max_length=limits.SKILLS)
    irrelevant: OperatorKeys | None = None


_TABLES: dict[str, type[_Keys]] = {
    "inputs": InputKeys,
    "skills": SkillKeys,
    "irrelevant": OperatorKeys,
}


def task_keys(source: dict[str, Any]) -> TaskKeys:
    """The keys, validated. The error names up to three problems at once."""
    version = source.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InterpError("It is written for a newer interp-compose. Upgrade to open it.")
    try:
        return TaskKeys(**source)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the news.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InterpError(" ".join(map(_explain, problems[:3]))) from None


def _explain(problem: Any) -> str:
    path = [str(step + 1 if isinstance(step, int) else step) for step in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        *above, key = path
        if above and key in TaskKeys.model_fields:
            return f"The key {key} is under {'.'.join(above)}: move it above every [heading]."
        owner = _TABLES[above[0]] if above else TaskKeys
        where = f"In {'.'.join(above)}: " if above else ""
        return f"{where}{unknown('key', key, owner.model_fields)}"
    if problem["type"] == "missing":
        return f"{'.'.join(path)} is missing."
    cause = problem.get("ctx", {}).get("error") or problem["msg"].replace("Input", "it", 1)
    return f"Bad {'.'.join(path)}: {cause}."
