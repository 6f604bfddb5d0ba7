"""The matrix and its averages, against the libraries, the paper and arithmetic."""

import numpy as np
import pandas as pd
import pytest
from sacrebleu.metrics import BLEU

from interp.instructions.metrics import rouge_l
from interp.instructions.training.generalisation import generalisation
from interp.instructions.training.matrix import score_tables

TABLE_1_FULL_ROUGE = [
    [16.7, 20.9, 18.5, 20.9],
    [17.2, 23.2, 21.8, 23.2],
    [17.2, 23.3, 22.0, 24.0],
    [17.7, 22.8, 21.8, 24.2],
]


def averages(matrix):
    cells = {(i + 1, j + 1): np.array([value]) for (i, j), value in np.ndenumerate(matrix)}
    return generalisation(cells)


def tables(outputs, references, inputs=""):
    """`outputs` by training order and test order."""
    common = {"input": inputs, "reference": references, "held_out": False, "cut_off": False}
    frames = [
        pd.DataFrame({"train_order": i, "test_order": j, "output": texts, **common})
        for (i, j), texts in outputs.items()
    ]
    return score_tables(pd.concat(frames, ignore_index=True), seed=0)


def test_the_papers_averages():
    forward, backward = averages(TABLE_1_FULL_ROUGE)
    assert (forward["direction"], forward["paper_cells"]) == ("forward", 6)
    assert (backward["cells"], backward["paper_cells"]) == (6, 4)
    found = [forward["paper_percent"], backward["paper_percent"], backward["percent"]]
    assert found == pytest.approx([-7.55, 3.10, 1.63], abs=0.005)


def test_a_diagonal_of_zero_gives_no_percentage_but_a_difference():
    forward, backward = averages([[0.5, 0.1, 0.1], [0.25, 0.2, 0.0], [0.25, 0.1, 0.0]])
    assert np.isnan(forward["percent"])
    assert forward["difference"] == pytest.approx(0)
    assert backward["percent"] == pytest.approx(-50)
    assert backward["paper_cells"] == 0 and np.isnan(backward["paper_percent"])


@pytest.mark.parametrize(
    "outputs",
    [
        ["the cat sat on a mat.", "", "ONE two three four five"],
        ["the cat sat on the mat, and then it slept for hours", "a b c d", "one two three"],
        ["mat the", "d", "five four"],
    ],
)
def test_bleu_is_the_mean_of_sacrebleus_four(outputs):
    references = ["the cat sat on the mat.", "a b c d", "one two three four five"]
    scorers = [BLEU(max_ngram_order=n, smooth_method="none") for n in (1, 2, 3, 4)]
    wanted = np.mean([scorer.corpus_score(outputs, [references]).score for scorer in scorers])
    assert 100 * tables({(0, 1): outputs}, references)["summary"]["bleu"][0] == pytest.approx(
        wanted
    )


def test_case_counts_and_copying_is_scored():
    found = tables({(0, 1): ["a b c d"] * 2}, ["A B C D"] * 2, inputs="A B x C")
    assert found["summary"][["exact_match", "rouge_l", "bleu"]].to_numpy().tolist() == [[0, 0, 0]]
    assert found["copying"]["rouge_l"][0] == 0.75
    assert rouge_l("déjà vu, naïve", "déjà naïve") == pytest.approx(0.8)


def test_intervals_are_as_wide_as_theory_says_and_differences_are_paired():
    def right(count):
        return ["a b c d"] * count + ["x"] * (400 - count)

    outputs = {(0, 1): right(0), (1, 1): right(200), (2, 1): right(220)}
    found = tables(outputs | {(1, 2): right(100), (2, 2): right(200)}, ["a b c d"] * 400)
    untuned, own = found["summary"].iloc[0], found["summary"].iloc[1]
    assert untuned["exact_match_high"] == pytest.approx(3.8415 / 403.8415, rel=1e-3)
    assert np.isnan(untuned["rouge_l_high"])
    assert own["rouge_l_high"] - own["rouge_l_low"] == pytest.approx(3.92 * 0.025, rel=0.1)
    forward, backward = (row for _, row in found["generalisation"].head(2).iterrows())
    assert (forward["percent"], backward["percent"]) == pytest.approx((-50, 10))
    width = backward["difference_high"] - backward["difference_low"]
    assert width == pytest.approx(3.92 * np.sqrt(0.05 * 0.95 / 400), rel=0.1)
