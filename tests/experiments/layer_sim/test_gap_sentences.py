"""What layer-sim says of gaps that are negative, tied, undefined or uncertain."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from interp.experiments.layer_sim import verdicts
from interp.experiments.layer_sim.cosines import Cosine
from interp.experiments.layer_sim.means import mean_tables


def summary_of(gaps_by_layer):
    rows = [
        ("all kinds", Cosine.CENTRED, layer, gap, 0.0, gap, np.nan)
        for layer, gaps in enumerate(gaps_by_layer, 1)
        for gap in gaps
    ]
    columns = ["kinds", "measure", "layer", "within", "between", "gap", "length_gap"]
    return mean_tables(pd.DataFrame(rows, columns=columns))["summary"]


@pytest.mark.parametrize(
    ("gaps", "words"),
    [
        ([[-0.2], [-0.1]], "above zero in no layer"),
        ([[0.0], [0.0]], "above zero in no layer"),
        ([[0.3], [0.1], [0.3]], "largest in layer 1 (tied with 1 more)"),
        ([[np.nan], [0.1]], "largest in layer 2"),
        ([[0.1, 0.9], [0.0, 0.1]], "too small to tell"),
    ],
)
def test_sentences(gaps, words):
    peak = verdicts.largest_gap(summary_of(gaps), Cosine.CENTRED, len(gaps[0]))
    for sentence in (verdicts.finding(peak), verdicts.short_answer(peak)):
        assert words in sentence and "nan" not in sentence


def test_intervals_stay_in_range_and_the_largest_gaps_holds_for_all_layers():
    wide = summary_of([[0.1, 0.9]]).iloc[0]
    assert wide[["within_low", "within_high", "gap_low", "gap_high"]].tolist() == [-1, 1, -2, 2]
    gaps = [[0.1, 0.2, 0.1, 0.15], [0.5, 0.6, 0.4, 0.55]]
    peak = verdicts.largest_gap(summary_of(gaps), Cosine.CENTRED, 4)
    wanted = stats.ttest_1samp(gaps[1], 0).confidence_interval(1 - 0.05 / 2)
    assert (peak["gap_low"], peak["gap_high"]) == pytest.approx(wanted)
