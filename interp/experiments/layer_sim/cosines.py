"""The two ways in which `layer-sim` compares queries."""

from enum import StrEnum


class Cosine(StrEnum):
    """The values of the `measure` column."""

    RAW = "raw"
    """Of the activations as they are."""
    CENTRED = "centred"
    """After taking the layer's mean over all queries from each."""
