"""ExpCoT with only the steps of Algorithm 1, and the two ways in which chains fail."""

import pytest

import interp
from interp.cli.main import main
from interp.dataset.episode import from_records, to_records
from interp.dataset.files.prompt_files import read_prompts
from interp.dataset.grading import ChainFailure, chain_failures, grade
from interp.dataset.sampling.writing import around_answer

SMALL = {"k": 1, "kc": 1, "queries": 3}


def right_output(query):
    before, after = around_answer(query)
    return before + query.answer + after


@pytest.mark.parametrize("name", ["past-tense+swap", "past-tense+capitalization+swap"])
def test_it_is_expcot_without_the_input_line(name):
    ours, steps = (interp.task(name).episode(**SMALL, style=s) for s in ("expcot", "expcot-steps"))
    outputs = [line for line in ours.context.splitlines() if line.startswith("output: ")]
    assert steps.context == "".join(f"{line.removeprefix('output: ')}\n\n" for line in outputs)
    assert from_records(*to_records([steps])) == [steps]
    for ours_query, query in zip(ours.queries, steps.queries, strict=True):
        assert query.text + right_output(query) == right_output(ours_query).lstrip()
        assert query.text.endswith(ours_query.text.removeprefix("input:").split("\n")[0] + " ->")
        marks = grade(query, right_output(query).strip())
        assert marks["correct"] and marks["chain_written"] and "step1_correct" not in marks
        assert not any(chain_failures(query, right_output(query)).values())
        assert not any(chain_failures(ours_query, right_output(ours_query)).values())


def test_written_prompts_read_back(tmp_path):
    path = tmp_path / "prompts.jsonl"
    assert main(["prompts", "--style=expcot-steps", "--queries=2", f"--out={path}"]) == 0
    wanted = interp.task("opposition+swap").episode(style="expcot-steps", queries=2)
    assert read_prompts(path) == [wanted]


@pytest.mark.parametrize(
    ("style", "output", "dropped", "missing"),
    [
        ("expcot", "Step1: * {0} {1} -> Step2: a b -> Step3: ???", True, True),
        ("expcot", "Step1: {0} {1} # -> Step2: a b -> Step3: b a", True, False),
        ("expcot", "Step1: * {0} {1} # -> Step2: a b -> Step3: ???", False, True),
        ("expcot", "Step1: * {0} # -> Step2: a b -> Step3: b a", False, False),
        ("expcot", "Step1: ??? -> Step2: {0} {1} # -> Step3: b a", False, False),
        ("expcot", "", False, False),
        ("expcot-steps", "Step2: a b -> Step3: ???", None, True),
        ("cot", "* {0} {1} -> a b -> b a", True, None),
        ("vanilla", "???", None, None),
    ],
)
def test_failures(style, output, dropped, missing):
    query = interp.task("past-tense+swap").episode(**SMALL, style=style).queries[0]
    failures = chain_failures(query, output.format(*query.items))
    assert failures.get(ChainFailure.DROPS_OPERATOR) is dropped
    assert failures.get(ChainFailure.ANSWER_MISSING) is missing
