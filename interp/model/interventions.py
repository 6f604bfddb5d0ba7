"""Changes to a model's computation, as values. A list of them applies in order."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from interp.settings.layers import LayerChoice

Names = str | Iterable[str] | None


@dataclass(frozen=True, eq=False)
class Block:
    """Block attention to some of the context. The remaining weights renormalise.

    Args:
        kinds: Kinds of example. `simple` stands for all simple kinds, and None for every kind.
        parts: Only these parts: `operator`, `operand`, `answer`, `template`.
        examples: Only these examples, counted from 0.
        layers: `"all"`, `"17-23"`, a number or a list.
        heads: The same, in each of those layers.
        source: Whose attention: the `query`'s tokens, the `answer`'s, or `both`. `all` adds the
            rest of the context's, which deletes the examples and keeps every position.
        sinks: Also block the attention sinks that lie in those examples.
    """

    kinds: Names = None
    _: KW_ONLY
    parts: Names = None
    examples: Iterable[int] | None = None
    layers: LayerChoice = "all"
    heads: LayerChoice = "all"
    source: str = "both"
    sinks: bool = False

    def __post_init__(self) -> None:
        for name in ("kinds", "parts", "examples", "layers", "heads"):
            _freeze(self, name)


@dataclass(frozen=True, eq=False)
class Patch:
    """Replace a site's value at each query's last prompt token.

    Args:
        site: As in `capture`, and inside a layer.
        layer: One layer, counted from 0.
        values: [query, d], as in one layer of a capture, `cache[site][:, index]`; or [d] for all.
        heads: With the site `z`, only these heads.
    """

    site: str
    layer: int
    values: Any
    _: KW_ONLY
    heads: LayerChoice = "all"

    def __post_init__(self) -> None:
        _freeze(self, "heads")


@dataclass(frozen=True, eq=False)
class Steer:
    """Add `strength` times `direction` to a site at each query's last prompt token.

    Args:
        site: As in `Patch`.
        layer: One layer, counted from 0.
        direction: [d], or [query, d]. It is not normalised.
        strength: A negative one removes the direction.
    """

    site: str
    layer: int
    direction: Any
    strength: float = 1.0


Intervention = Block | Patch | Steer


def _freeze(value: Block | Patch, name: str) -> None:
    """A generator would be empty the second time that it is read."""
    given = getattr(value, name)
    if isinstance(given, Iterable) and not isinstance(given, str):
        object.__setattr__(value, name, tuple(given))
