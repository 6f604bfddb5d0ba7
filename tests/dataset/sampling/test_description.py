"""The sentence before the examples stays true, whatever symbols a context uses."""

import re

import pytest

import interp
from interp.cli.main import main
from interp.dataset.catalogue import definition, task_names
from interp.experiments.probe.matched import matched_episodes
from interp.experiments.study.settings import StudySettings
from interp.settings.prompts import PromptSettings

SMALL = {"k": 2, "kc": 1, "queries": 4}
KEYS = {
    "composite": "swap(capitalization(a b))",
    "inputs": {"a": {"words": "nouns"}, "b": {"words": "nouns"}},
    "skills": [{"name": "capitalization", "operator": "^"}, {"name": "swap", "operator": "{ }"}],
}


def first_line(episode):
    return episode.context.partition("\n")[0]


@pytest.mark.parametrize("name", task_names())
def test_it_only_adds_a_sentence_that_shares_no_word_with_queries(name):
    plain = interp.task(name).episode(**SMALL)
    described = interp.task(name).episode(**SMALL, describe=True)
    assert described.context == f"{first_line(described)}\n\n{plain.context}"
    assert described.queries == plain.queries
    texts = [[e.context[span.start : span.end] for span in e.spans] for e in (plain, described)]
    assert texts[0] == texts[1]
    task = definition(name)
    if task.holds_out_words:
        words = {word.casefold() for words in task.inputs.values() for word in words}
        assert words.isdisjoint(re.findall(r"\w+", first_line(described).casefold()))


def test_it_follows_other_symbols():
    episode = interp.task("past-tense+swap").episode(**SMALL, describe=True, operators="#,+")
    assert first_line(episode) == (
        "The operator # changes each verb to its past tense, and the operator + exchanges the two "
        "words."
    )
    task = interp.task("mine", **KEYS, description="{swap} swaps; {capitalization} shouts.")
    assert first_line(task.episode(**SMALL, describe=True)) == "{ } swaps; ^ shouts."
    assert task.episode(**SMALL) == interp.task("mine", **KEYS).episode(**SMALL)


def test_in_the_matched_design_it_predicts_every_querys_kind():
    settings = PromptSettings.of(**SMALL, contexts=8, describe=True)
    episodes = matched_episodes(definition("past-tense+swap"), settings)
    kinds = {(1, 1): "composite", (1, 0): "simple1", (0, 1): "simple2", (0, 0): "neither"}
    assert len(set(map(first_line, episodes))) == 4
    for episode in episodes:
        pattern = r"operator (.) changes.*operator (.) exchanges.*operators (.) and (.) do nothing"
        past, swap, *idle = re.search(pattern, first_line(episode)).groups()
        assert len({past, swap, *idle}) == 4
        for query in episode.queries:
            assert query.kind == kinds[past in query.text, swap in query.text]


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (None, "give the task the key description"),
        (" ", "empty"),
        ("^ shouts and {swap} swaps.", "as {capitalization}"),
        ("{capitalization} {swap} {plural}", "{plural}, which is not a skill"),
    ],
)
def test_a_description_that_could_turn_false_is_refused(description, message):
    with pytest.raises(interp.InterpError, match=re.escape(message)):
        interp.task("mine", **KEYS, description=description).episode(describe=True)


def test_it_is_refused_where_it_would_be_false_or_idle(episode):
    with pytest.raises(interp.InterpError, match="would be false"):
        interp.task("past-tense+swap").episode(describe=True, ablate="content")
    with pytest.raises(interp.InterpError, match="describe would do nothing"):
        PromptSettings.of(prompts=episode, describe=True)


def test_the_flag_reaches_prompts_and_every_part_of_a_study(capsys):
    assert main(["prompts", "--describe", "--queries=2"]) == 0
    assert "The operator * turns each word" in capsys.readouterr().out
    study = StudySettings.of(describe=True)
    assert {study.of_part(part).describe for part in study.parts} == {True, (True,)}
