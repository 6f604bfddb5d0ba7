"""The options of `study` and `compare`, which gather other commands' runs."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from interp.errors import InterpError, unknown
from interp.experiments.sweep.settings import Axis, SweepSettings
from interp.settings.base import Settings
from interp.settings.causal import KnockoutSettings
from interp.settings.experiments import AttentionSettings, LayerSimSettings, ProbeSettings
from interp.settings.model import SITES, EngineSettings, ModelChoice, Position, Site
from interp.settings.output import Names, OutputSettings
from interp.settings.prompts import ExampleOrder, Examples, Style

_PROMPTS = ("task", "k", "kc", "seed", "operators", "style", "example_order", "layout")
_SIZES = ("queries", "contexts")
_TAKES: dict[str, tuple[type[Settings], tuple[str, ...]]] = {
    "accuracy": (SweepSettings, (*_PROMPTS, *_SIZES)),
    "sweep": (SweepSettings, (*(each for each in _PROMPTS if each != "k"), *_SIZES, "sweep_k")),
    "probe": (ProbeSettings, (*_PROMPTS, *_SIZES, "layers", "site", "position")),
    "layer-sim": (LayerSimSettings, (*_PROMPTS, *_SIZES, "layers", "site", "position")),
    "attention": (AttentionSettings, (*_PROMPTS, *_SIZES, "layers", "position")),
    "knockout": (KnockoutSettings, (*_PROMPTS, *_SIZES, "layers", "head_layers")),
}
_SWEEP_SIZE = 10  # Contexts, and queries in each.


def _in_order(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in _TAKES:
            raise unknown("part", name, _TAKES)
    return tuple(name for name in _TAKES if name in names)


class StudyChoice(Settings):
    task: Any = KnockoutSettings.like("task", "past-tense+swap")
    parts: Annotated[Names, AfterValidator(_in_order)] = Field(
        tuple(_TAKES), description="The parts to run."
    )
    k: int = KnockoutSettings.like("k", 10)
    sweep_k: Annotated[Axis[Examples], AfterValidator(lambda ks: tuple(sorted(ks)))] = Field(
        (2, 10, 20), description="The values of k that the sweep compares."
    )
    kc: int = KnockoutSettings.like("kc", 5)
    queries: int | None = Field(
        None, ge=1, description="Queries per context, in every part. Default: each part's own."
    )
    contexts: int | None = Field(
        None, ge=1, description="Contexts, in every part. Default: each part's own."
    )
    seed: int = KnockoutSettings.like("seed", 0)
    operators: str | None = KnockoutSettings.like("operators", None)
    style: Style = KnockoutSettings.like("style", "vanilla")
    example_order: ExampleOrder = KnockoutSettings.like("example_order", "shuffled")
    layers: str = KnockoutSettings.like("layers", "all")
    head_layers: int = KnockoutSettings.like("head_layers", 3)
    site: Site | None = Field(
        None, description=f"What probe and layer-sim read, in place of their own defaults: {SITES}"
    )
    position: Position = LayerSimSettings.like("position", "last")


class StudySettings(OutputSettings, EngineSettings, StudyChoice, ModelChoice):
    def options_of(self, part: str) -> dict[str, Any]:
        """What the part's own command is called with, besides the model."""
        settings, names = _TAKES[part]
        options = {name: value for name in names if (value := getattr(self, name)) is not None}
        if settings is SweepSettings:
            each = options.pop("queries", _SWEEP_SIZE)
            options |= {
                "task": [self.task],
                "k": options.pop("sweep_k", self.k),
                "queries": each * options.pop("contexts", _SWEEP_SIZE),
                "queries_per_context": each,
            }
        return options

    @model_validator(mode="after")
    def _every_part_can_start(self) -> Self:
        used = {"parts", *(name for part in self.parts for name in _TAKES[part][1])}
        if idle := sorted(self.model_fields_set & StudyChoice.model_fields.keys() - used):
            raise InterpError(f"In {', '.join(self.parts)}, {' and '.join(idle)} would do nothing.")
        if len(self.sweep_k) < 2:
            raise InterpError("sweep_k needs two values or more to compare, such as 2,20.")
        for part in self.parts:
            try:
                _TAKES[part][0].of(**self.options_of(part))
            except InterpError as error:
                raise InterpError(f"For the part {part}: {error}") from None
        return self


class LabelChoice(Settings):
    labels: Names | None = Field(
        None, description="A name for each run (a,b). Default: what differs between them."
    )


class CompareSettings(OutputSettings, LabelChoice):
    pass
