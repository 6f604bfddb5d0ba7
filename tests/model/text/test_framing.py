"""BOS and chat templates, against what transformers itself feeds a model."""

import copy

import pytest
import tiny
import torch

import interp
from interp.model.text.tokens import token_spans

pytestmark = pytest.mark.usefixtures("terse")
TURNS = "{% for m in messages %}[{{ m.role }}]\n{{ m.content TRIM }}<end>{% endfor %}"
ASK = "{% if add_generation_prompt %}[assistant]\n{% endif %}"


def chatty(bos="{{ bos_token }}", trim=""):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.add_tokens(["<end>"], special_tokens=True)
    tokenizer.chat_template = bos + TURNS.replace("TRIM", trim) + ASK
    return tokenizer


def chat_ids(tokenizer, *texts):
    turns = [{"role": r, "content": t} for r, t in zip(("user", "assistant"), texts, strict=False)]
    return tokenizer.apply_chat_template(turns, add_generation_prompt=len(texts) == 1)["input_ids"]


@pytest.fixture(scope="module")
def plain():
    return tiny.transformer("llama-gqa", vocab_size=tiny.VOCABULARY + 1)


def fed(model, run):
    """The first sequence of tokens that reaches the model."""
    seen = []
    with model.bridge.embed.register_forward_hook(lambda _m, given, _o: seen.append(given[0][0])):
        run()
    return seen[0].tolist()


@pytest.mark.parametrize(
    ("tokenizer", "options", "start", "count"),
    [
        (tiny.tokenizer(), {}, "", 1),
        (tiny.tokenizer(), {"bos": True}, "", 1),
        (tiny.tokenizer(), {"bos": "never"}, "", 0),
        (tiny.tokenizer(), {}, "<s>", 1),
        (tiny.tokenizer("$A"), {}, "", 0),
        (tiny.tokenizer("$A"), {"bos": "always"}, "", 1),
        (chatty(), {"chat_template": True}, "", 1),
        (chatty(), {"chat_template": True, "bos": "always"}, "", 1),
        (chatty(), {"chat_template": True, "bos": False}, "", 0),
        (chatty(bos=""), {"chat_template": True}, "", 0),
        (chatty(bos=""), {"chat_template": True, "bos": "always"}, "", 1),
    ],
)
def test_bos_is_never_doubled_and_is_the_same_in_scoring(plain, tokenizer, options, start, count):
    model = interp.load(plain, tokenizer=tokenizer, **options)
    episode = interp.Episode.from_text(f"{start}a: b\n", ["c:"], ["x"], ["d"])
    captured = fed(model, lambda: model.capture(episode, layout="plain"))
    scored = fed(model, lambda: model.score(episode, layout="plain"))
    assert captured.count(0) == count == (captured[0] == 0)
    assert scored[: len(captured)] == captured


@pytest.mark.parametrize("trim", ["", "| trim"])
@torch.no_grad()
def test_a_chat_template_equals_transformers(plain, trim):
    tokenizer = chatty(trim=trim)
    model = interp.load(plain, tokenizer=tokenizer, chat_template=True)
    episode = interp.Episode.from_text(
        "\n one: two\nsix: ten\n",
        ["four:", "é: "],
        ["a", "b"],
        ["five", "x y"],
        spans=[("six", "a")],
    )
    got, table = model.capture(episode, "resid_post", layers=1), model.score(episode)
    for number, (prompt, query) in enumerate(zip(episode.prompts, episode.queries, strict=True)):
        asked, whole = chat_ids(tokenizer, prompt), chat_ids(tokenizer, prompt, query.answer)
        out = plain(torch.tensor([whole]), output_hidden_states=True)
        wanted = out.hidden_states[2][0, len(asked) - 1]
        torch.testing.assert_close(got["resid_post"][number, 0], wanted, atol=1e-4, rtol=1e-4)
        scores = out.logits[0].log_softmax(-1)
        total = sum(scores[at - 1, whole[at]].item() for at in range(len(asked), len(whole)))
        assert table["logp_answer"][number] == pytest.approx(total, abs=1e-3)
    tokens = model.info.tokenise(episode)
    inside = [span is not None for span in token_spans(episode, tokens.prefix_bounds)]
    assert tokenizer.decode(tokens.prefix[inside]) == "six"


def test_commands_record_the_template_and_keep_its_tokens_out_of_the_examples(plain):
    model = interp.load(plain, tokenizer=chatty())
    small = {"k": 1, "kc": 1, "queries": 2, "chat_template": True}
    result = interp.attention(model, **small, contexts=1, score=False)
    tokens = result.tables["tokens"]
    assert "".join(tokens["text"]) == result.episodes[0].context
    assert set(tokens.loc[tokens["text"] == "", "group"]) <= {"unlabelled", "sink"}
    totals = result.tables["summary"].groupby(["query_kind", "layer"])["mass"].sum()
    assert totals.tolist() == pytest.approx([1] * len(totals))
    assert result._run.model["chat_template"] == "<s>[user]\n{prompt}<end>[assistant]\n"
    grid = {**small, "style": "vanilla", "seed": 0, "queries_per_context": 2}
    chat, bare = (interp.sweep(model, **grid | {"chat_template": each}) for each in (True, False))
    assert chat.tables["cells"]["key"][0] != bare.tables["cells"]["key"][0]
    wanted = interp.load(model, chat_template=True).score(chat.episodes[0])["logp_answer"]
    assert chat.tables["results"]["logp_answer"].tolist() == pytest.approx(wanted.tolist())


def test_a_line_break_that_opens_every_answer_is_given(plain, episode):
    late = chatty()
    late.chat_template = late.chat_template.replace("[assistant]\n", "[assistant]")
    ours, wanted = (
        interp.load(plain, tokenizer=each, chat_template=True).score(episode)["logp_answer"]
        for each in (late, chatty())
    )
    assert ours.tolist() == wanted.tolist()


def test_a_sweep_records_a_loaded_models_framing(plain):
    model = interp.load(plain, tokenizer=chatty(), bos="never")
    found = interp.sweep(model, k=1, kc=1, style="vanilla", queries=2, queries_per_context=2)
    assert found.settings["bos"] == "never"


THINKING = {
    "with a switch": (
        "{% if add_generation_prompt %}[assistant]\n"
        "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}",
        "<think>\n\n</think>\n\n",
    ),
    "with an empty thought in every answer": (ASK, "<think>\n\n</think>\n\n"),
    "with channels": (ASK, "<channel>final<message>"),
}


@pytest.mark.parametrize("kind", THINKING)
@torch.no_grad()
def test_a_thinking_model_is_scored_where_its_answer_begins(kind, plain):
    ask, opening = THINKING[kind]
    tokenizer = chatty()
    opened = f"{{% if m.role == 'assistant' %}}{opening}{{% endif %}}{{{{ m.content }}}}"
    tokenizer.chat_template = "<s>" + TURNS.replace("{{ m.content TRIM }}", opened) + ask
    tokenizer.chat_template = tokenizer.chat_template.replace("\n", "{{ '\\n' }}")
    model = interp.load(plain, tokenizer=tokenizer, chat_template=True)
    episode = interp.Episode.from_text("a: b\n", ["c:"], ["x"], ["d"])
    prompt = fed(model, lambda: model.capture(episode, layout="plain"))
    assert tokenizer.decode(prompt).endswith(f"[assistant]\n{opening}")
    whole = chat_ids(tokenizer, episode.prompts[0], "d")
    scores = plain(torch.tensor([whole])).logits[0].log_softmax(-1)
    wanted = sum(scores[at - 1, whole[at]].item() for at in range(len(prompt), len(whole)))
    assert tokenizer.decode(whole[len(prompt) :]) == "d<end>"
    assert model.score(episode)["logp_answer"][0] == pytest.approx(wanted, abs=1e-3)


def test_a_thought_that_the_template_always_opens_is_closed(plain):
    tokenizer = chatty()
    tokenizer.chat_template = tokenizer.chat_template.replace(
        "[assistant]\n", "[assistant]<think>\n"
    )
    model = interp.load(plain, tokenizer=tokenizer, chat_template=True)
    assert model.record()["chat_template"].endswith("[assistant]<think>\n\n</think>\n\n")
