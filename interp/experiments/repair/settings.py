"""The options of `repair`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from interp.errors import InterpError
from interp.settings.axes import Axis
from interp.settings.command import TASK_OPTIONS, Command, Need, StudyPart
from interp.settings.experiments import CausalSettings
from interp.settings.prompts import AnyTask, Examples

Penalty = Annotated[float, Field(ge=0, lt=1)]


class RepairSettings(CausalSettings):
    queries: int = CausalSettings.like("queries", 6)
    contexts: int = Field(
        12,
        ge=1,
        description="Contexts to fit on, and as many to test on. A third as many choose the "
        "penalty, and half as many test each transfer.",
    )
    steps: int = Field(36, ge=1, le=100_000, description="Adam's steps, each on one context.")
    rate: float = Field(0.05, gt=0, le=1, description="Adam's learning rate.")
    penalties: Axis[Penalty] = Field(
        (0.35, 0.5),
        description="Those to choose from, between 0 and 1. A higher one changes fewer heads.",
    )
    best_heads: int = Field(10, ge=1, description="In a control, keep only this many heads.")
    transfer: bool = Field(True, description="Also test other k, symbols and tasks.")
    transfer_k: Axis[Examples] = Field((5,), description="The other values of k.")
    transfer_operators: str | None = Field(
        None, description="The other symbols, such as '+,[ ]'. Default: unused ones."
    )
    transfer_task: Axis[AnyTask] | None = Field(
        None, description="The other tasks. Default: past-tense+capitalization."
    )

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.prompts is not None:
            raise InterpError("repair draws many contexts of a task, so it takes no prompts.")
        if not self.transfer:
            self._refuse(["transfer_k", "transfer_operators", "transfer_task"], "Without transfer")
        return self


COMMAND = Command(
    RepairSettings,
    "Fit two numbers per head to mend the errors, and test that.",
    in_study=StudyPart(
        "Can it be mended?",
        options=(*TASK_OPTIONS, "layers"),
        figures=("accuracy", "transfer"),
        needs=(Need.TASK,),
    ),
)
