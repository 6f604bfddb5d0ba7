"""Where a site is in a model, and its value as one row per token."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Shaped
from torch import Tensor

from interp.errors import InterpError, unknown
from interp.settings.sites import hook_name, outside_blocks, site_name

# Not TransformerLens's aliases: `hook_attn_out` follows a norm on Gemma and holds the residual
# on BLOOM, while the projections' own hooks mean the same everywhere.
_HOOKS = {
    "attn_out": ("attn.o.hook_out",),
    "z": ("attn.o.hook_in",),
    "mlp_out": ("mlp.out.hook_out", "mlp.hook_out"),
    "resid_post": ("hook_out",),
}


def hook_point(bridge: Any, layer: int, names: Sequence[str], what: str) -> torch.nn.Module:
    """The first of the hooks `names` that this layer has."""
    for name in names:
        if (point := bridge.get_hook_point(f"blocks.{layer}.{name}")) is not None:
            return point
    raise InterpError(f"TransformerLens has no hook for {what} in layer {layer} of this model.")


class Site:
    """One site in one layer."""

    def __init__(self, bridge: Any, name: str, layer: int) -> None:
        self.name, self.is_hook = site_name(name), name not in _HOOKS
        self._heads = bridge.cfg.n_heads if name == "z" else None
        self.point = (
            _named(bridge, name, layer)
            if self.is_hook
            else hook_point(bridge, layer, _HOOKS[name], name)
        )
        # TransformerLens reshapes a value for the hooks that it adds, and ours are PyTorch's.
        self._conversion = getattr(self.point, "hook_conversion", None) if self.is_hook else None

    def rows(self, value: Any, count: int) -> Shaped[Tensor, "row ..."]:
        if not self.is_hook:
            # Some models flatten the batch axis before the MLP, and `z` may come split by head.
            return value.reshape(count, *([self._heads] if self._heads else []), -1)
        seen = self._conversion.convert(value) if self._conversion else value
        if not (axis := self._token_axis(seen, count)):
            return seen
        rows = seen.movedim(axis, 1)[0]
        return rows if rows.ndim > 1 else rows[:, None]

    def restore(self, rows: Shaped[Tensor, "row ..."], value: Tensor) -> Tensor:
        """The inverse of `rows`."""
        if not self.is_hook:
            return rows.reshape(value.shape)
        seen = self._conversion.convert(value) if self._conversion else value
        axis = self._token_axis(seen, len(rows))
        back = rows.reshape(seen.movedim(axis, 1).shape).movedim(1, axis) if axis else rows
        return self._conversion.revert(back).reshape(value.shape) if self._conversion else back

    def _token_axis(self, value: Any, count: int) -> int:
        shape = tuple(value.shape) if torch.is_tensor(value) else ()
        if len(shape) == 2 and shape[0] == count:
            return 0
        # Heads and tokens come in either order, unless a conversion has put the tokens first.
        # Outside the blocks there are no heads, and four axes are a mask's.
        places = (1,) if len(shape) < 4 else () if outside_blocks(self.name) else (1, 2)
        axes = [axis for axis in places if shape[axis : axis + 1] == (count,)]
        if not axes or shape[0] != 1 or (len(axes) > 1 and not self._conversion):
            raise InterpError(
                f"Cannot find one value per token in {self.name}: for {count} tokens, its shape is "
                f"{list(shape)}."
            )
        return axes[0]


def _named(bridge: Any, site: str, layer: int) -> torch.nn.Module:
    name = hook_name(site, layer)
    if name.endswith(("hook_pattern", "hook_attn_scores")):
        raise InterpError(f"{site} has a value per pair of tokens. The attention command reads it.")
    if (point := bridge.hook_dict.get(name) or bridge.get_hook_point(name)) is None:
        prefix = name.removesuffix(site)
        known = [each.removeprefix(prefix) for each in bridge.hook_dict if each.startswith(prefix)]
        raise unknown(f"hook in layer {layer}:", site, known)
    return point
