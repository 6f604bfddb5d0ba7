"""The options of the experiments that intervene."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from interp.errors import InterpError
from interp.settings.base import Settings
from interp.settings.experiments import ReadSettings
from interp.settings.layers import layer_text, pick_layers
from interp.settings.model import SITES, EngineSettings, ModelChoice, Site
from interp.settings.output import Folder, Names, OutputSettings
from interp.settings.prompts import PromptSettings
from interp.settings.sites import check_changeable, site_layers


class LayerSettings(Settings):
    layers: str = ReadSettings.like("layers", "all")
    head_layers: int = Field(
        3, ge=0, description="Try each head alone in this many of the strongest layers."
    )


class CausalSettings(OutputSettings, EngineSettings, LayerSettings, PromptSettings, ModelChoice):
    task: Any = PromptSettings.like("task", "past-tense+swap")
    k: int = PromptSettings.like("k", 15)
    queries: int = Field(12, ge=1, description="Queries of each kind that is asked, per context.")
    contexts: int = PromptSettings.like("contexts", 12)

    score: ClassVar[bool] = False
    position: ClassVar[str] = "last"
    uses_seed: ClassVar[bool] = True

    def pick(self, n_layers: int) -> list[int]:
        return pick_layers(self.layers, n_layers)

    def _refuse(self, names: Iterable[str], where: str) -> None:
        if idle := [name for name in names if name in self.model_fields_set]:
            raise InterpError(f"{where}, {' and '.join(idle)} would do nothing.")


class KnockoutSettings(CausalSettings):
    heads: Annotated[str, BeforeValidator(partial(layer_text, what="head"))] = Field(
        "all", description="The heads to block in each layer, written as layers are."
    )
    block: Names = Field(
        ("simple",), description="The kinds of example to block. simple is every simple kind."
    )
    parts: Names | None = Field(
        None, description="Block only these parts of them: operator, operand, answer, template."
    )
    source: Literal["query", "answer", "both"] = Field(
        "both", description="The tokens whose attention is blocked."
    )
    sinks: bool = Field(False, description="Also block the attention sinks in those examples.")
    query_kind: str = Field("composite", description="The kind of query to ask.")
    scan: bool = Field(
        True, description="Search layer by layer. Without it, block all the layers given at once."
    )
    confirm: int = Field(
        3, ge=1, description="Test this many of the scan's layers, and of its heads, again."
    )
    controls: bool = Field(True, description="Also delete the examples, and block other kinds.")
    equal: int | None = Field(
        None,
        ge=1,
        description="In a control, block this many examples of each kind. The default leaves one "
        "of the rarest kind.",
    )

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if not self.scan:
            self._refuse(["confirm", "head_layers"], "Without a scan")
        if not self.controls:
            self._refuse(["equal"], "Without controls")
        return self


class PatchSettings(CausalSettings):
    queries: int = CausalSettings.like("queries", 8)
    site: Site = Field("attn_out", description=f"What to copy and steer: {SITES}")
    pair: Literal["query", "context"] = Field(
        "query",
        description="query copies between two kinds of query on the same words; context copies "
        "from a context without simple examples to the one with them.",
    )
    kinds: Names | None = Field(
        None,
        description="With pair=query, the two kinds to copy between, in place of composite and "
        "each simple one. With pair=context, the kinds of example that the source lacks.",
    )
    query_kind: str = Field("composite", description="With pair=context: the kind of query to ask.")
    at_difference: bool = Field(
        False, description="Also copy at the token that predicts where the answers first differ."
    )
    steer: bool = Field(True, description="Also add a direction, beside a random one.")
    strength: FiniteFloat = Field(
        1.0, description="1 adds the whole mean difference, source less target; -1 removes it."
    )
    probe: Folder | None = Field(
        None, description="Steer along a saved probe: a probe run's folder, or a probe file."
    )
    probe_layer: int | None = Field(None, description="The layer that a probe file was fitted on.")
    lens: bool = Field(True, description="Also read the candidate answers off every layer.")

    def pick(self, n_layers: int) -> list[int]:
        return site_layers([self.site], self.layers, n_layers)

    @property
    def has_heads(self) -> bool:
        return self.site in ("attn_out", "z")

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        check_changeable(self.site)
        if not self.steer:
            self._refuse(["strength", "probe"], "Without steering")
        if self.probe is None and self.probe_layer is not None:
            self._refuse(["probe_layer"], "Without a probe")
        if not self.has_heads and self.head_layers:
            self._refuse(["head_layers"], f"As {self.site} has no heads")
        if self.pair == "query":
            self._refuse(["query_kind"], "With pair=query")
            if self.kinds is not None and not len(self.kinds) == len(set(self.kinds)) == 2:
                raise InterpError("With pair=query, kinds names two different kinds of query.")
            if self.kinds is None and self.prompts is not None:
                raise InterpError(
                    "With prompts, name two kinds: in each context, the nth query of one is paired "
                    "with the nth of the other."
                )
        return self
