"""The verdicts that open a study's answers, on stored runs whose tests are set to pass."""

from dataclasses import replace
from pathlib import Path

import pytest

from interp.experiments.study.questions import answer
from interp.runs.folder import read_run

RUNS = Path(__file__).parents[2] / "runs"


def with_clear_change(run, table_name, rows, change):
    table = run.tables[table_name].copy()
    chosen = table.eval(rows)
    assert chosen.any()
    table.loc[chosen, "accuracy_change"] = change
    table.loc[chosen, "accuracy_change_clear"] = True
    return replace(run, tables=run.tables | {table_name: table})


@pytest.mark.parametrize(
    ("kind", "change", "verdict"),
    [
        ("composite", 0.3, "It mends some composite errors."),
        ("composite", -0.3, "No gain"),
        ("simple1", 0.3, "No gain"),
    ],
)
def test_a_repair_mends_only_by_a_clear_gain_on_composites(kind, change, verdict):
    rows = f"test == 'same task' and condition == 'repaired' and kind == '{kind}'"
    run = with_clear_change(read_run(RUNS / "repair-1"), "summary", rows, change)
    assert answer("repair", run, run.skills).startswith(verdict)


def test_harm_on_another_task_is_told_under_that_tasks_skill():
    rows = "test == 'task past-tense+capitalization' and condition == 'repaired'"
    run = with_clear_change(
        read_run(RUNS / "repair-1"), "summary", f"{rows} and kind == 'simple2'", -0.3
    )
    harm = "With task past-tense+capitalization, capitalization accuracy clearly falls"
    assert harm in answer("repair", run, run.skills)


@pytest.mark.parametrize(
    ("vector", "beaten", "verdict"),
    [
        ("simple1 + simple2 - copy", ["random", "shuffled outputs"], "At least in part"),
        ("simple1 + simple2 - copy", ["random"], "Not known"),
        ("composite", ["random", "shuffled outputs"], "Not shown"),
    ],
)
def test_vectors_add_up_only_if_a_sum_beats_every_control(vector, beaten, verdict):
    tested = f"kind == 'composite' and vector == '{vector}'"
    run = read_run(RUNS / "vectors-1")
    run = with_clear_change(run, "summary", f"{tested} and condition == 'vector'", 0.5)
    run = with_clear_change(run, "contrasts", f"{tested} and against in {beaten}", 0.5)
    assert answer("vectors", run, run.skills).startswith(verdict)
