"""CKA's shuffle within kinds, against every such shuffle written out."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from interp.experiments.layer_sim.alignment import with_cka
from interp.experiments.layer_sim.cka import centred_grams
from interp.experiments.layer_sim.comparison import finding

LAYERS = pd.DataFrame({"layer": [0], "depth": [1.0], "other_layer": [0], "other_depth": [1.0]})


def cka(x, y):
    x, y, norm = x - x.mean(axis=0), y - y.mean(axis=0), np.linalg.norm
    return norm(y.T @ x) ** 2 / (norm(x.T @ x) * norm(y.T @ y))


def compared(x, y, kinds):
    def grams(side):
        norms = np.linalg.norm(side, axis=1)
        return centred_grams((side @ side.T / np.outer(norms, norms))[None], norms[None])

    table = with_cka(LAYERS, grams(x), grams(y), kinds)
    return table.assign(run="a", other_run="b", same_context=True)


def test_the_baseline_and_the_p_value_match_every_shuffle_within_kinds():
    kinds, rng = np.array([0, 0, 0, 0, 1, 1, 1, 2]), np.random.default_rng(0)
    x, y = rng.normal(size=(2, 8, 5)) + rng.normal(size=(2, 3, 5))[:, kinds]
    halves = product(permutations(range(4)), permutations(range(4, 7)))
    orders = [[*first, *second, 7] for first, second in halves]
    shuffled = np.array([cka(x, y[order]) for order in orders])
    row = compared(x, y, kinds).iloc[0]
    assert row["shuffled_within_kinds"] == pytest.approx(shuffled.mean())
    x, y = (
        side - pd.DataFrame(side).groupby(kinds).transform("mean").to_numpy() for side in (x, y)
    )
    totals = np.array([np.triu(x @ x.T * (y[order] @ y[order].T), 1).sum() for order in orders])
    assert row["nearest_p_value"] == pytest.approx(np.mean(totals >= totals[0]), abs=0.1)


def test_kinds_alone_are_not_taken_for_more():
    kinds, rng = np.arange(60) % 3, np.random.default_rng(0)
    claims = 0
    for _ in range(20):
        x, y = rng.normal(size=(2, 60, 40)) + 3 * rng.normal(size=(2, 3, 40))[:, kinds]
        table = compared(x, y, kinds)
        row = table.iloc[0]
        assert row["shuffled"] < 0.1 and row["cka"] > 0.8
        assert row["shuffled_within_kinds"] == pytest.approx(row["cka"], abs=0.01)
        claims += "no clear sign that the runs share more" not in finding(table)
    assert claims <= stats.binom.ppf(0.99, 20, 0.05)
    words = 0.7 * rng.normal(size=(60, 40))
    said = finding(compared(x + words, y + words, kinds))
    assert "the runs share more than the kinds (p = 0.005)" in said


def test_degenerate_comparisons_claim_nothing():
    x = np.random.default_rng(0).normal(size=(6, 5))
    kinds_of_one = compared(x, x, np.arange(6))
    assert kinds_of_one["cka"].item() <= 1 and "(p = 1.000)" in finding(kinds_of_one)
    said = finding(compared(x, np.ones((6, 5)), np.arange(6) % 2))
    assert "undefined" in said and "nan" not in said
