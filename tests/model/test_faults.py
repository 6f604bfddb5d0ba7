"""Faults that users of similar tools have met, and properties of random prefix trees.

BOS is in test_framing.py, and dropout and unknown options are with capture and the settings.
"""

import copy
import gc
from dataclasses import replace

import by_hand
import numpy as np
import pandas as pd
import pytest
import tiny
import torch

import interp
from interp import Block, Episode
from interp.dataset.episode import Query
from interp.model.bench import Bench
from interp.model.engine import decoding, memory, passes
from interp.model.forced import Forced

pytestmark = pytest.mark.usefixtures("terse")
SITES = ["attn_out", "z", "mlp_out", "resid_post"]


def own(context, *texts):
    return Episode(context, tuple(Query(text, "any", ("out put",)) for text in texts))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("layout", ["tree", "plain"])
def test_a_short_query_is_the_same_alone_among_long_ones_and_repeated(side, layout):
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.pad_token, tokenizer.padding_side = "</s>", side
    tokenizer.backend_tokenizer.enable_padding(direction=side, pad_id=1)
    tokenizer.backend_tokenizer.enable_truncation(5)
    plain = tiny.transformer("gpt2")
    model, ragged = interp.load(plain, tokenizer=tokenizer), own("x y\n", "a", "b c " * 9, "a")
    alone = tiny.reference(plain, tiny.tokenizer(), own("x y\n", "a"))["mean"]["resid_post"]
    got = model.capture(ragged, "resid_post", position="mean", layout=layout)["resid_post"]
    assert tiny.relative_error(got[[0, 2]], alone.expand(2, -1, -1)) < 1e-5
    scores = model.score(ragged, layout=layout)
    wanted = by_hand.answer_log_prob(plain, "x y\na", "out put")
    assert scores["logp_answer"][[0, 2]].tolist() == pytest.approx([wanted] * 2, abs=1e-3)
    assert scores["output"][0] == scores["output"][2]


def test_tokens_that_span_the_joins(model):
    plain, tokenizer = tiny.transformer("llama-gqa"), tiny.tokenizer()
    assert len(tokenizer.tokenize("input")) == len(tokenizer.tokenize("output")) == 1
    episode = Episode("a\nin", (Query("put: b\nout", "any", ("put",), before_answer=""),))
    prompt = tokenizer(episode.prompts[0]).input_ids
    tokens = model._tokenise(episode)
    assert [*tokens.prefix, *tokens.suffixes[0]] == prompt
    assert tokenizer.decode(tokens.suffixes[0][:1]) == "input"
    # The model has read the prompt's own tokens, so the answer cannot change them.
    answer = tokenizer("put\n", add_special_tokens=False).input_ids
    scores = by_hand.next_log_probs(plain, prompt + answer)
    wanted = sum(scores[len(prompt) - 1 + n, token].item() for n, token in enumerate(answer))
    assert model.score(episode)["logp_answer"][0] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_a_window_of_8_in_a_context_of_40_and_4_heads_on_2():
    plain, model = tiny.pair("mistral-window")
    letters = "".join(chr(ord("A") + n) + "1" for n in range(20))
    spans = [(2 * n, 2 * n + 2, "early" if n < 17 else "late") for n in range(20)]
    episode = Episode.from_text(letters, ["Z"], ["late"], spans=spans)
    ids = tiny.tokenizer()(episode.prompts[0], return_tensors="pt").input_ids
    assert ids.shape[1] == 42 and plain.config.num_key_value_heads == 2
    heads = interp.attention(model, prompts=episode).tables["heads"]
    wanted = torch.stack(plain(ids, output_attentions=True).attentions)[:, 0, :, -1].detach()
    for group, tokens in (("early", slice(1, 35)), ("late", slice(35, 41))):
        got = heads[heads["group"] == group].pivot(index="layer", columns="head", values="mass")
        assert got.to_numpy() == pytest.approx(wanted[..., tokens].sum(-1).numpy(), abs=1e-5)
    assert not wanted[..., :34].any()


def test_fifty_captures_hold_no_more_tensors_than_one(model):
    def held():
        gc.collect()
        return sum(type(each) is torch.Tensor for each in gc.get_objects())

    episode, direction = own("x y\n", "a", "b"), torch.ones(32, requires_grad=True)
    counts = []
    with torch.enable_grad():
        for repeats in (1, 50):
            for _ in range(repeats):
                got = model.capture(episode, interventions=interp.Steer("z", 0, direction))
            counts.append(held())
    assert counts[0] == counts[1]
    assert got["attn_out"].grad_fn is None


@pytest.mark.parametrize("command", ["layer_sim", "attention", "probe", "knockout", "patch"])
def test_overflow_in_half_precision_is_an_error_and_never_a_figure(command, tmp_path):
    plain = tiny.transformer("llama-gqa").half()
    plain.model.layers[0].mlp.down_proj.weight.data.fill_(6e4)
    options = {} if command in ("knockout", "patch") else {"score": False}
    with pytest.raises(interp.InterpError, match=r"NaN or infinite .* half precision"):
        getattr(interp, command)(
            interp.load(plain, tokenizer=tiny.tokenizer()), k=2, kc=2, out=tmp_path, **options
        )
    assert not list(tmp_path.iterdir())


class Quantised(torch.nn.Linear):
    def forward(self, x):
        assert x.is_floating_point()
        return torch.nn.functional.linear(x, self.weight * self.scale, self.bias)


class QuantisedEmbedding(torch.nn.Embedding):
    def forward(self, ids):
        return self.weight[ids] * self.scale


@pytest.mark.parametrize("layout", ["tree", "plain"])
def test_integer_weights_do_not_turn_activations_into_integers(layout, episode):
    plain = tiny.transformer("llama-gqa")
    for module in plain.modules():
        kinds = {torch.nn.Linear: Quantised, torch.nn.Embedding: QuantisedEmbedding}
        if type(module) in kinds:
            module.__class__, module.scale = (
                kinds[type(module)],
                module.weight.abs().max().item() / 127,
            )
            whole = (module.weight / module.scale).round().to(torch.int8)
            module.weight = torch.nn.Parameter(whole, requires_grad=False)
    assert next(plain.parameters()).dtype == torch.int8
    model = interp.load(plain, tokenizer=tiny.tokenizer())
    got = model.capture(episode, SITES, layout=layout)
    for site, wanted in tiny.reference(plain, tiny.tokenizer(), episode)["last"].items():
        assert got[site].dtype == torch.float32
        assert tiny.relative_error(got[site], wanted) < 1e-4
    wanted = by_hand.answer_log_prob(plain, episode.prompts[0], episode.queries[0].answer)
    assert model.score(episode, layout=layout)["logp_answer"][0] == pytest.approx(wanted, abs=1e-3)
    with pytest.raises(interp.InterpError, match="W_O is quantised"):
        interp.attention(model, k=2, contexts=1, queries=2, norm_weighted=True, layout=layout)


@pytest.mark.parametrize("seed", range(12))
def test_on_random_prefix_trees_tree_equals_plain(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(memory, "CPU_CHUNK", int(random.choice([4, 16, 64])))
    model = tiny.pair(list(tiny.TREE)[random.integers(len(tiny.TREE))])[1]

    def text(most):
        pieces = ["in", "put", ":", " ", "\n", "é", " a", "#"]
        return "".join(random.choice(pieces, random.integers(1, most)))

    queries = [text(5)]
    for _ in range(random.integers(1, 8)):
        stem = queries[random.integers(len(queries))]
        queries.append(stem[: random.integers(1, len(stem) + 1)] + text(6) * random.integers(2))
    episode = own(text(40) * int(seed > 0), *queries)
    position = ["last", "mean"][seed % 2]
    tree, plain = (
        model.capture(episode, SITES, position=position, layout=x) for x in ("tree", "plain")
    )
    assert max(tiny.relative_error(tree[site], plain[site]) for site in SITES) < 1e-4
    tables = (model.score(episode, layout=layout) for layout in ("tree", "plain"))
    pd.testing.assert_frame_equal(*tables, atol=1e-3)


@pytest.fixture
def cramped(monkeypatch):
    """Makes passes run out of memory in their second layer, when `rule(rows, count)` says so."""
    forward = passes.Passes._forward

    def cramp(rule):
        count = iter(range(10**6))

        def limited(self, pack, *args, **options):
            def fail(*_):
                if rule(len(pack.ids), next(count)):
                    raise torch.OutOfMemoryError("CUDA out of memory.")

            with self._bridge.blocks[1].mlp.register_forward_hook(fail):
                return forward(self, pack, *args, **options)

        monkeypatch.setattr(passes.Passes, "_forward", limited)

    return cramp


JOBS = {
    "capture": lambda m, e: m.capture(e, "z")["z"].numpy(),
    "score": lambda m, e: pd.DataFrame(m._score([e, replace(e, context=e.context[9:])], "tree")),
    "attention": lambda m, e: interp.attention(m, prompts=e).tables["heads"],
    "scan": lambda m, e: pd.DataFrame(Forced(Bench(m, e, "tree", True)).score(Block(layers=1))),
}


def assert_same(got, wanted):
    if isinstance(got, pd.DataFrame):
        pd.testing.assert_frame_equal(got, wanted, atol=1e-3)
    else:
        assert got == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("job", JOBS)
def test_out_of_memory_halves_the_chunk_and_changes_no_number(job, episode, cramped):
    model = tiny.pair("llama-gqa")[1]
    wanted = JOBS[job](model, episode)
    cramped(lambda rows, _: rows > 90)
    with pytest.warns(UserWarning, match="going on with 1/(4|8|16) of the usual tokens"):
        assert_same(JOBS[job](model, episode), wanted)


@pytest.mark.parametrize("when", range(6))
@pytest.mark.filterwarnings("ignore:Out of memory")
def test_out_of_memory_at_any_point_of_decoding(when, episode, cramped, monkeypatch):
    monkeypatch.setattr(decoding, "_MOST_KEYS", 4096 if when % 2 else 200)
    model = tiny.pair("llama-gqa")[1]
    wanted = JOBS["score"](model, episode)
    cramped(lambda _, count: count == when)
    assert_same(JOBS["score"](model, episode), wanted)
    assert model._passes().chunk == 128


def test_if_one_query_does_not_fit_the_error_says_what_to_change(episode, cramped):
    model = tiny.pair("llama-gqa")[1]
    cramped(lambda rows, _: rows > 8)
    with pytest.raises(
        interp.InterpError, match=r"even for one query. Use fewer examples \(k, kc\)"
    ):
        model.capture(episode)
    assert model._passes().chunk == 256
    with pytest.raises(interp.InterpError, match="Out of memory"), memory.explained():
        torch.empty(1 << 60, dtype=torch.uint8)
