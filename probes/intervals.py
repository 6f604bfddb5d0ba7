"""Intervals for a held-out score, from a jackknife over the units that are independent.

A resample is a column of weights, 0 for the samples that it leaves out. Column 0 keeps them all.
"""

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy.special import stdtrit

# More units than this are left out in random groups, which bounds the time and the memory.
MOST_GROUPS = 200
# Each fold trains the probes of the others, so a chance likeness between two units is scored
# twice, once in each direction. A jackknife of fixed predictions sees half of that variance.
CROSS_FITTING = 2

Estimate = tuple[Float[np.ndarray, " layer"], Float[np.ndarray, "layer 2"]]


def resamples(
    units: Shaped[np.ndarray, " sample"] | None, length: int, seed: int
) -> Float[np.ndarray, "sample resample"]:
    """Leave out each unit in turn, or each sample when there are no units."""
    if units is None:
        unit_of_sample = np.arange(length)
    else:
        _, unit_of_sample = np.unique(units, return_inverse=True)
    n_units = unit_of_sample.max() + 1
    group_of_unit = np.random.default_rng([seed, 2]).permutation(n_units) % MOST_GROUPS
    kept = group_of_unit[unit_of_sample, None] != np.arange(min(n_units, MOST_GROUPS))
    return np.column_stack([np.ones(length), kept])


def with_interval(
    values: Float[np.ndarray, "layer resample"], y: Int[np.ndarray, " sample"]
) -> Estimate:
    """The estimate, and Wilson's 95% interval for as many independent samples as it is worth.

    The interval lies within 0 and 1, and has a width even at a perfect score. It is all of that
    range if the score is undefined without one of the units.
    """
    estimate, left_out = values[:, 0].clip(0, 1), values[:, 1:]
    degrees = left_out.shape[1] - 1
    variance = degrees * left_out.var(axis=1)
    # Units that happen to score alike are worth no more than independent samples.
    _, counts = np.unique(y, return_counts=True)
    independent = len(counts) ** 2 / (1 / counts).sum()
    binomial = estimate * (1 - estimate)
    per_sample = np.divide(variance, binomial, out=np.zeros_like(variance), where=binomial > 0)
    worth = 1 / (CROSS_FITTING * np.maximum(per_sample, 1 / independent))

    pull = stdtrit(degrees, 0.975) ** 2 / worth
    centre = (estimate + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * binomial + pull**2 / 4) / (1 + pull)
    # Rounding can leave an end on the wrong side of a score of 0 or 1.
    low, high = np.clip(centre - margin, 0, estimate), np.clip(centre + margin, estimate, 1)
    interval = np.column_stack([low, high])
    interval[np.isnan(variance) & ~np.isnan(estimate)] = (0, 1)
    return estimate, interval
