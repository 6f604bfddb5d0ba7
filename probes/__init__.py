"""Linear probes with grouped splits, intervals, a control and a permutation test."""

from probes.evaluation import Evaluation, evaluate
from probes.fitting import fit
from probes.folds import grouped_folds
from probes.probe import Probe

__all__ = ["Evaluation", "Probe", "evaluate", "fit", "grouped_folds"]
