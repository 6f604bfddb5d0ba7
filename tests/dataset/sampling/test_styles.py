"""Styles, orders and ablations against the paper's worked examples, and grading of outputs."""

from itertools import groupby

import pytest

import interp
from interp.dataset.catalogue import definition, task_names
from interp.dataset.episode import from_records, to_records
from interp.dataset.grading import grade
from interp.dataset.sampling.pools import Item
from interp.dataset.sampling.sampler import Sampler, write
from interp.dataset.tasks.builtin import word_list
from interp.dataset.tasks.expressions import bind
from interp.settings.prompts import EpisodeSettings

THREE = "past-tense+capitalization+swap"


def posed(kind, words, task="opposition+swap", **options):
    """One item as an example's input and output, and as a query."""
    chosen, settings = definition(task), EpisodeSettings.of(**options)
    values = dict(zip(chosen.names(kind), words.split(), strict=True))
    item = Item(bind(chosen.shapes[kind], values), tuple(values.values()), 0)
    case = Sampler(chosen, settings).case(kind, item)
    episode = write(chosen, settings, [case], [case])
    assert from_records(*to_records([episode])) == [episode]
    return episode.context.removesuffix("\n\n"), episode.queries[0]


@pytest.mark.parametrize(
    ("style", "kind", "words", "output"),
    [
        ("vanilla", "composite", "Rich Humble", "Proud Poor"),
        ("cot", "composite", "Rich Humble", "* Rich Humble # -> Poor Proud # -> Proud Poor"),
        ("cot", "simple2", "Sad Less", "Less Sad"),
        (
            "expcot",
            "composite",
            "Rich Humble",
            "Step1: * Rich Humble # -> Step2: Poor Proud # -> Step3: Proud Poor",
        ),
        ("expcot", "simple1", "Dry Lie", "Step1: * Dry Lie -> Step2: Wet Stand -> Step3: ???"),
        ("expcot", "simple2", "Sad Less", "Step1: ??? -> Step2: Sad Less # -> Step3: Less Sad"),
    ],
)
def test_the_papers_examples(style, kind, words, output, monkeypatch):
    # The paper's opposites, where our list has another sense or lacks the word.
    papers = {"humble": ("proud",), "lie": ("stand",)}
    for word, opposite in papers.items():
        monkeypatch.setitem(word_list("opposites"), word, opposite)
    example, query = posed(kind, words, style=style)
    assert example == f"{query.text} {output}"
    assert grade(query, output)["correct"] and grade(query, output)["class"] == kind


@pytest.mark.parametrize(
    ("ablate", "example"),
    [
        ("content", "input: * Rich Dry #\noutput: RICH DRY"),
        ("operator", "input: ( Rich Dry )\noutput: Wet Poor"),
    ],
)
def test_ablations_change_composites_alone(ablate, example):
    shown, query = posed("composite", "Rich Dry", ablate=ablate)
    assert shown == example == f"{query.text} {query.answer}"
    assert posed("simple1", "Rich Dry", ablate=ablate)[0] == "input: * Rich Dry\noutput: Poor Wet"


@pytest.mark.parametrize("task", task_names())
def test_each_task_has_an_irrelevant_task_or_refuses(task):
    if "two-sum" in task:
        with pytest.raises(interp.InterpError, match="no irrelevant task"):
            interp.task(task).episode(ablate="content")
        return
    plain, ablated = (interp.task(task).episode(ablate=each) for each in ("none", "content"))
    for before, after in zip(plain.queries[:100], ablated.queries[:100], strict=True):
        assert before.text == after.text
        assert after.answer not in {*before.answers, *sum(before.skill_answers.values(), ())}


def test_refusals():
    for options, message in [
        ({"ablate": "operator", "operators": "(,#"}, "collides"),
        ({"ablate": "content", "style": "cot"}, "no steps"),
    ]:
        with pytest.raises(interp.InterpError, match=message):
            interp.task("opposition+swap").episode(**options)


def test_expcot_for_three_steps_and_for_a_sum_that_comes_first():
    assert posed("composite", "hear pay", THREE, style="expcot")[0].endswith(
        "Step1: @ * hear pay # -> Step2: @ heard paid # -> Step3: HEARD PAID # -> Step4: PAID HEARD"
    )
    assert posed("simple2", "hear pay", THREE, style="expcot")[0].endswith(
        "Step1: ??? -> Step2: @ hear pay -> Step3: HEAR PAY -> Step4: ???"
    )
    assert posed("simple1", "four", "capitalization+two-sum", style="expcot")[0].endswith(
        "Step1: ??? -> Step2: * (four) -> Step3: FOUR"
    )
    assert posed("composite", "12 5 7", "two-sum-plus-one+modular", style="cot")[0].endswith(
        "( 12 # 5 ) @ 7 -> 18 @ 7 -> 4"
    )


def test_tags_and_other_symbols():
    example, query = posed(
        "composite", "bell ford", "capitalization+swap", style="tags", operators="+,[ ]"
    )
    assert example == f"{query.text} FORD BELL"
    assert query.text == "task: composite\ninput: [ + bell + ford ]\noutput:"


@pytest.mark.parametrize(
    ("order", "blocks"),
    [
        ("composite-first", [("composite", 3), ("simple1", 1), ("simple2", 4)]),
        ("composite-middle", [("simple1", 1), ("composite", 3), ("simple2", 4)]),
        ("composite-last", [("simple1", 1), ("simple2", 4), ("composite", 3)]),
    ],
)
def test_orders_and_separate_counts(order, blocks):
    episode = interp.task("opposition+swap").episode(k1=1, k2=4, kc=3, example_order=order)
    kinds = {span.example: span.kind for span in episode.spans}.values()
    assert [(kind, len(list(run))) for kind, run in groupby(kinds)] == blocks


@pytest.mark.parametrize(
    ("output", "wanted"),
    [
        ("dreamed heard", "composite"),
        ("dreamt heard", "composite"),
        ("heard dreamed", "simple1"),
        ("dream hear", "simple2"),
        ("hear dream", "copy"),
        ("* hear dream #", "copy"),
        ("dream heard", "partial"),
        ("heard dream", "partial"),
        ("Dreamed heard", "other"),
        ("dreamed heard it", "other"),
        ("", "other"),
    ],
)
def test_classes(output, wanted):
    marks = grade(posed("composite", "hear dream", "past-tense+swap")[1], output)
    assert (marks["class"], marks["correct"]) == (wanted, wanted == "composite")


def test_a_simple_query_answered_as_a_composite_and_an_output_cut_off():
    query = posed("simple1", "hear pay", "past-tense+swap")[1]
    assert grade(query, "paid heard") == {
        "final": "paid heard",
        "correct": False,
        "class": "composite",
    }
    assert not grade(query, "heard paid", cut_off=True)["correct"]


@pytest.mark.parametrize(
    ("output", "wanted"),
    [
        ("Step1: * hear pay # -> Step2: heard paid # -> Step3: paid heard", [1, 1, 1, 1, True]),
        ("Step1: * hear pay # -> Step2: hear pay # -> Step3: paid heard", [1, 1, 0, 1, True]),
        ("Step1: * hear pay # -> Step2: paid heard -> Step3: ???", [1, 1, 0, 0, False]),
        ("heard paid # -> paid heard", [1, 0, 1, 1, True]),
        ("paid heard", [0, 0, 0, 0, True]),
    ],
)
def test_chains_are_scored_apart(output, wanted):
    marks = grade(posed("composite", "hear pay", "past-tense+swap", style="expcot")[1], output)
    names = ["chain_written", "step1_correct", "step2_correct", "step3_correct", "correct"]
    assert [marks[name] for name in names] == wanted
