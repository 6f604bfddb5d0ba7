"""Made-up data with a known truth, put through the package's own statistics and verdicts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

LEAST_COVERAGE, MOST_FALSE_CLAIMS = 0.92, 0.07


@dataclass(frozen=True)
class Trial:
    """What one simulated run got right and wrong, by the name of each interval or claim."""

    covered: Mapping[str, float] = field(default_factory=dict)
    """Whether the interval held the true value, or the share of several that did."""
    claimed: Mapping[str, bool] = field(default_factory=dict)
    """Whether the claim was made, though it is false."""
    detected: Mapping[str, bool] = field(default_factory=dict)
    """Whether a true claim was made. A verdict that is never given would never be false."""


@dataclass(frozen=True)
class Simulation:
    experiment: str
    truth: str
    """What makes the data hard, such as skew."""
    size: str
    is_default: bool
    """Whether that is the experiment's default size, and not its smallest."""
    trial: Callable[[np.random.Generator], Trial]
    runs: int = 1000

    def rates(self, runs: int | None = None, seed: int = 0) -> pd.DataFrame:
        """A row per interval and claim, with its `measure` and its `rate` over the runs."""
        rows = []
        for run in range(runs or self.runs):
            trial = self.trial(np.random.default_rng([seed, run]))
            measures = {
                "coverage": trial.covered,
                "false claims": trial.claimed,
                "power": trial.detected,
            }
            for measure, outcomes in measures.items():
                rows += [(name, measure, float(value)) for name, value in outcomes.items()]
        table = pd.DataFrame(rows, columns=["of", "measure", "rate"])
        grouped = table.groupby(["of", "measure"], sort=False, as_index=False)["rate"]
        rates = grouped.agg(rate="mean", runs="size")
        labels = {"experiment": self.experiment, "truth": self.truth, "size": self.size}
        return rates.assign(**labels)[[*labels, *rates]]
