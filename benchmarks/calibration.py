"""Measure how often each interval holds the truth, and how often each verdict is false."""

import importlib
import pkgutil
import sys

import click
import pandas as pd
import simulations
from simulation import LEAST_COVERAGE, MOST_FALSE_CLAIMS, Simulation


def all_simulations() -> list[Simulation]:
    names = [module.name for module in pkgutil.iter_modules(simulations.__path__)]
    modules = [importlib.import_module(f"simulations.{name}") for name in names]
    return [simulation for module in modules for simulation in module.SIMULATIONS]


def misses_target(rates: pd.DataFrame) -> pd.Series:
    too_narrow = (rates["measure"] == "coverage") & (rates["rate"] < LEAST_COVERAGE)
    too_bold = (rates["measure"] == "false claims") & (rates["rate"] > MOST_FALSE_CLAIMS)
    return too_narrow | too_bold


@click.command(help=__doc__)
@click.argument("experiments", nargs=-1)
@click.option("--runs", type=int, help="In place of each simulation's own number.")
@click.option("--seed", default=0)
def main(experiments: tuple[str, ...], runs: int | None, seed: int) -> None:
    print("| Experiment | Truth | Size | Of | Measure | Rate | Runs |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    missed = 0
    for simulation in all_simulations():
        if experiments and simulation.experiment not in experiments:
            continue
        rates = simulation.rates(runs, seed)
        for row in rates.assign(rate=rates["rate"].map("{:.1%}".format)).to_numpy():
            print("|", " | ".join(map(str, row)), "|", flush=True)
        if simulation.is_default:
            missed += misses_target(rates).sum()
    if missed:
        sys.exit(f"{missed} of the rates at default sizes miss their target.")


if __name__ == "__main__":
    main()
