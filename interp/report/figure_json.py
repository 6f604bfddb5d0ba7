"""A figure as compact JSON. page.js unpacks it, so hover and colour bars show real values."""

import base64
import json
from typing import Any

import numpy as np
from jaxtyping import Float
from plotly.graph_objects import Figure
from plotly.io.json import to_json_plotly

_LEVELS = 65534  # The one level left over stands for NaN.


def figure_json(figure: Figure) -> Any:
    """The figure, with each symmetric heat map as one triangle of 16-bit numbers."""
    plain = figure.to_plotly_json()
    groups = [(figure, plain), *zip(figure.frames, plain.get("frames", []), strict=True)]
    for source, target in groups:
        for trace, stored in zip(source.data, target["data"], strict=True):
            z = getattr(trace, "z", None)
            if isinstance(z, np.ndarray) and np.array_equal(z, z.T, equal_nan=True):
                stored["z"] = _triangle(z)
    return json.loads(to_json_plotly(plain))


def _triangle(matrix: Float[np.ndarray, "row row"]) -> dict[str, Any]:
    values = matrix[np.tril_indices(len(matrix))].astype(np.float64)
    known = np.isfinite(values)
    low, high = (values[known].min(), values[known].max()) if known.any() else (0.0, 0.0)
    step = (high - low) / _LEVELS or 1.0
    levels = np.where(known, np.round((values - low) / step), _LEVELS + 1).astype("<u2")
    packed = base64.b64encode(levels.tobytes()).decode()
    return {"triangle": packed, "size": len(matrix), "low": float(low), "step": float(step)}
