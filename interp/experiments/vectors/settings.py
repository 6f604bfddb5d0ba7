"""The options of `vectors`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from interp.errors import InterpError
from interp.settings.axes import Axis
from interp.settings.command import TASK_OPTIONS, Command, Need, StudyPart
from interp.settings.experiments import CausalSettings
from interp.settings.prompts import MOST_EXAMPLES, AnyTask, Examples


class VectorsSettings(CausalSettings):
    task: Any = CausalSettings.like("task", "past-tense+capitalization")
    k: int = Field(
        10, ge=2, le=MOST_EXAMPLES, description="Examples in a few-shot prompt of one kind."
    )
    kc: Examples = Field(5, description="Composite examples in a mixed context.")
    queries: int = CausalSettings.like("queries", 6)
    contexts: int = Field(
        10, ge=1, description="Contexts to average each vector over, and as many to test on."
    )
    method: Literal["residual", "heads"] = Field(
        "residual",
        description="residual puts the mean residual in place of a prompt's own; heads adds the "
        "mean outputs of the heads that matter most.",
    )
    heads: int = Field(10, ge=1, description="With method=heads: how many to sum.")
    candidates: int | None = Field(
        None,
        ge=1,
        description="With method=heads: patch this many exactly, of those that the gradient "
        "proposes. Default: twice as many as are summed.",
    )
    every_token: bool = Field(False, description="Let the vector act at each generated token too.")
    combine: Axis[str] | None = Field(
        None,
        description="More vectors to test, such as 'simple1 + 0.5*simple2 - copy'. A term is a "
        "kind, a skill, copy, or one of other_tasks, perhaps as task:kind.",
    )
    other_tasks: Axis[AnyTask] | None = Field(
        None, description="Tasks for combine to name. A file goes by its name without the ending."
    )
    mixed: bool = Field(True, description="Also read a composite query's vector in mixed contexts.")
    mixed_k: Annotated[Axis[Examples], AfterValidator(lambda ks: tuple(sorted(ks)))] = Field(
        (0, 5, 15), description="Examples of each simple task in those contexts."
    )

    takes_one_skill: ClassVar[bool] = True
    mixes_kinds: ClassVar[bool] = False

    @property
    def needs_attention(self) -> bool:
        return self.method == "heads"

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.prompts is not None:
            raise InterpError("vectors writes prompts of its own from a task, so it takes none.")
        self._refuse(["k1", "k2", "style", "describe", "ablate"], "In vectors")
        if self.method != "heads":
            self._refuse(["heads", "candidates"], f"With method={self.method}")
        if self.candidates is not None and self.candidates < self.heads:
            raise InterpError(
                f"{self.heads} heads cannot be chosen of {self.candidates} candidates."
            )
        if not self.mixed:
            self._refuse(["mixed_k", "kc", "operators", "example_order"], "Without mixed")
        if len(self.mixed_k) < 2:
            raise InterpError("mixed_k needs two values or more to compare, such as 0,15.")
        return self


_STUDY_OPTIONS = [name for name in TASK_OPTIONS if name not in ("style", "describe")]

COMMAND = Command(
    VectorsSettings,
    "Test whether a composite's vector is the sum of its skills' vectors.",
    defines_measure=("method", "every_token"),
    in_study=StudyPart(
        "Do the skills' vectors add up?",
        options=(*_STUDY_OPTIONS, "layers"),
        figures=("accuracy", "mixed"),
        needs=(Need.TASK,),
    ),
)
