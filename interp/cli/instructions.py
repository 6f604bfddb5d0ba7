"""`interp-run instructions`: the instruction-order study."""

import os
from typing import Any

import click

from interp.cli import terminal
from interp.cli.flags import flags, given
from interp.cli.printing import new_folder, show
from interp.instructions.settings import MakeSettings, StatsSettings, TrainSettings


@click.group()
def instructions() -> None:
    """Fine-tune on instructions of one order, and test on the others."""


@instructions.command(
    params=flags(MakeSettings), epilog="With a generator, run the same command again to resume."
)
def make(**options: Any) -> None:
    """Write training and test instructions of orders 1 to 4."""
    from interp.instructions import make

    folder = make(**given(options))
    terminal.say(f"Wrote train.jsonl and test.jsonl to {folder.resolve()}")


@instructions.command(params=flags(StatsSettings))
def stats(**options: Any) -> None:
    """Describe a data set's lengths and variety, order by order."""
    from interp.instructions.describing.run import run

    options = {"out": new_folder("instructions-stats"), **given(options)}
    show(run(StatsSettings.of(**options)))


@instructions.command(
    params=flags(TrainSettings),
    epilog="The model of order N is saved as OUT-work/order-N. Run the same command again to "
    "resume. For several GPUs: accelerate launch --no_python interp-run instructions train ...",
)
def train(**options: Any) -> None:
    """Train one model per order, and test each on every order."""
    from interp.instructions.training.run import run

    outcome = run(TrainSettings.of(**given(options)))
    if os.environ.get("RANK", "0") == "0":
        show(outcome)
