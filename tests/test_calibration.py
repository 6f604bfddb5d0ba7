"""A short, seeded run of the calibration benchmark."""

import pytest
from calibration import all_simulations
from scipy import stats
from simulation import LEAST_COVERAGE, MOST_FALSE_CLAIMS

SHARE_OF_RUNS = 0.05


@pytest.mark.parametrize(
    "simulation",
    [simulation for simulation in all_simulations() if simulation.is_default],
    ids=lambda simulation: f"{simulation.experiment}: {simulation.truth}",
)
def test_no_error_rate_is_clearly_past_its_target(simulation):
    rates = simulation.rates(runs=round(SHARE_OF_RUNS * simulation.runs))
    assert len(rates)
    for row in rates.itertuples():
        if row.measure == "coverage":
            errors, allowed = 1 - row.rate, 1 - LEAST_COVERAGE
        elif row.measure == "false claims":
            errors, allowed = row.rate, MOST_FALSE_CLAIMS
        else:
            assert row.rate > 0, row.of
            continue
        assert errors * row.runs <= stats.binom.ppf(0.99, row.runs, allowed) + 1e-9, row.of
