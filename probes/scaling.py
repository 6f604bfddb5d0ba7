"""Standardise features with the statistics of the training samples alone."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float


@dataclass(frozen=True)
class Scaling:
    mean: Float[np.ndarray, " feature"]
    scale: Float[np.ndarray, " feature"]
    varies: Bool[np.ndarray, " feature"]

    @classmethod
    def of(cls, x: Float[np.ndarray, "sample feature"]) -> "Scaling":
        high, low = x.max(axis=0), x.min(axis=0)
        # A feature that moves only in its last bits is constant: scaling would inflate rounding.
        rounding = 4 * np.finfo(x.dtype).eps * np.maximum(abs(high), abs(low))
        varies = high - low > rounding
        scale = np.where(varies, x.std(axis=0, dtype=np.float64), 1.0)
        return cls(x.mean(axis=0, dtype=np.float64), scale, varies)

    def apply(self, x: Float[np.ndarray, "sample feature"]) -> Float[np.ndarray, "sample varying"]:
        """Standardise, and drop the features that are constant in training."""
        z = (x - self.mean) / self.scale
        return z if self.varies.all() else z[:, self.varies]
