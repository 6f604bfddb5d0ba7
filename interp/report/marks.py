"""The one shape in which an experiment tells `study` what it has tested about single layers."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from interp.report import style
from interp.runs.data import ALL


class Mark(NamedTuple):
    """One test. Its verdict is the experiment's own, so the study adds no claim."""

    claim: str
    """A few words on what was tested. Each claim is a row of the study's figure."""
    layer: int
    confirmed: bool
    size: float
    """In a unit that all the experiment's marks share."""
    measured: str
    """The figures, in words."""
    head: int = ALL


def blocking_marks(fresh: pd.DataFrame) -> Iterator[Mark]:
    """For rows of `paired.paired_effects`, in which attention is blocked on fresh contexts."""
    for _, row in fresh[fresh["layer"] != ALL].sort_values(["head", "layer"]).iterrows():
        change = "accuracy_change" if row["accuracy_change_clear"] else "logp_change"
        blocked = "a layer" if row["head"] == ALL else "a head"
        effect = "helps" if row[change] > 0 else "hurts"
        yield Mark(
            claim=f"blocking in {blocked} {effect}",
            layer=row["layer"],
            confirmed=row[f"{change}_clear"],
            size=row["logp_change"],
            measured=f"accuracy {style.estimate(row, 'accuracy_change', '+.2f')}, "
            f"log-probability {style.estimate(row, 'logp_change', '+.2f')}",
            head=row["head"],
        )
