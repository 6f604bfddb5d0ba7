"""Keeping one vector per query, layer and site."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Real
from torch import Tensor

from interp.errors import InterpError
from interp.model.engine.bridge import Bridge, device_of
from interp.model.engine.hook_points import Site
from interp.model.engine.packing import Pack
from interp.model.engine.passes import Hook
from interp.model.text.tokens import Tokens
from interp.settings.sites import after_blocks


class Activations(Mapping[str, Tensor]):
    """Each site's tensor, on the model's device: [query, layer, d_model].

    `z` is [query, layer, head, d_head], and a hook has its own axes after the first two. `layers`
    says which layers those are, and `layout` how they were computed.
    """

    def __init__(self, tensors: dict[str, Tensor], layers: list[int], layout: str) -> None:
        self._tensors, self.layers, self.layout = tensors, layers, layout

    def __getitem__(self, site: str) -> Tensor:
        return self._tensors[site]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{site} {list(tensor.shape)}" for site, tensor in self.items())
        return f"<Activations: {shapes}>"


def rows_read(pack: Pack, tokens: Tokens, position: str) -> dict[int, list[int]]:
    """For each query in the pack, the rows that `position` takes the mean of."""
    return {
        query: rows[-1:] if position == "last" else rows[-tokens.query_lengths[query] :]
        for query, rows in pack.rows.items()
    }


def refuse_non_finite(values: Real[Tensor, "_ layer ..."], layers: list[int], what: str) -> None:
    finite = values.isfinite().transpose(0, 1).flatten(1).all(dim=1).tolist()
    if not all(finite):
        raise InterpError(
            f"The model gave NaN or infinite {what} in layer {layers[finite.index(False)]}. "
            "In half precision, try dtype float32 or bfloat16; otherwise check the weights."
        )


class Capture:
    """A reader that keeps only the rows asked for."""

    def __init__(
        self, bridge: Bridge, tokens: Tokens, sites: Sequence[str], layers: list[int], position: str
    ) -> None:
        self._tokens, self._layers, self._position = tokens, layers, position
        self._device = device_of(bridge)
        self._points = {
            (site, index): Site(bridge, site, layer)
            for site in sites
            for index, layer in enumerate(layers)
        }
        # Some of TransformerLens's hooks fire only in its own attention.
        self.reads_attention = any(site.is_hook for site in self._points.values())
        self.reads_output = any(map(after_blocks, sites))
        self._tensors: dict[str, Tensor] = {}
        self._unseen = dict.fromkeys(self._points)

    def reset(self) -> None:
        """A second pass writes over the first."""

    def __call__(self, pack: Pack) -> list[tuple[torch.nn.Module, Hook]]:
        read = rows_read(pack, self._tokens, self._position)
        if not read:
            return []
        queries = torch.tensor(list(read), device=self._device)
        rows = np.unique(np.concatenate(list(read.values())))
        weights = np.stack([np.isin(rows, of_query) / len(of_query) for of_query in read.values()])
        picked = torch.as_tensor(rows, device=self._device)
        mean = torch.as_tensor(weights, dtype=torch.float32, device=self._device)

        def keep(site: str, index: int, value: Any) -> None:
            all_rows = self._points[site, index].rows(value, len(pack.ids))
            vectors = all_rows[picked.to(all_rows.device)].to(self._device)
            if site not in self._tensors:
                shape = (len(self._tokens.suffixes), len(self._layers), *vectors.shape[1:])
                # A mean is a statistic, so it is kept in float32 whatever the model's type.
                dtype = vectors.dtype if self._position == "last" else torch.float32
                self._tensors[site] = vectors.new_empty(shape, dtype=dtype)
            kept = self._tensors[site]
            if kept.shape[2:] != vectors.shape[1:]:
                raise InterpError(f"{site} changes its size between layers: read them apart.")
            kept[queries, index] = torch.tensordot(mean, vectors.float(), 1).to(kept.dtype)
            self._unseen.pop((site, index), None)

        return [
            (site.point, partial(keep, name, index)) for (name, index), site in self._points.items()
        ]

    def tensors(self) -> dict[str, Tensor]:
        if self._unseen:
            site, index = next(iter(self._unseen))
            raise InterpError(
                f"This model never ran its {site} hook in layer {self._layers[index]}."
            )
        for site, tensor in self._tensors.items():
            refuse_non_finite(tensor, self._layers, site)
        return self._tensors
