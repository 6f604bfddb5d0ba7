"""The options of `patch`."""

from typing import Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from interp.errors import InterpError
from interp.settings.command import Command
from interp.settings.experiments import HeadScanSettings
from interp.settings.model import SITES, Site
from interp.settings.output import Folder, Names
from interp.settings.sites import check_changeable, in_attention, site_layers


class PatchSettings(HeadScanSettings):
    queries: int = HeadScanSettings.like("queries", 8)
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
    confirm: bool = Field(
        True, description="Test the strongest layer, head and direction again, on fresh prompts."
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
    def needs_attention(self) -> bool:
        return in_attention(self.site)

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


COMMAND = Command(
    PatchSettings,
    "Copy activations between runs, steer, and apply a lens.",
    defines_measure=("site", "pair", "kinds", "at_difference", "strength", "probe", "query_kind"),
)
