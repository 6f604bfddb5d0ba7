"""Models that the user has loaded: bridges, and models that accelerate has placed."""

from functools import partial
from pathlib import Path

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM
from transformers.utils import cached_file

import interp


@pytest.mark.parametrize("name", ["gpt2", "opt", "mistral-window"])
def test_a_bridge_is_used_with_the_hooks_that_it_has(name, episode, tmp_path):
    from transformer_lens.model_bridge import TransformerBridge

    (model := tiny.transformer(name)).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    bridge = TransformerBridge.boot_transformers(str(tmp_path), device="cpu")
    assert tiny.assert_matches(interp.load(bridge), model, episode).layout == "tree"

    def silence(value, hook):
        value[:, -1] = 0
        return value

    bridge.add_hook("blocks.1.hook_out", silence)
    with pytest.warns(UserWarning, match="your own hooks"):
        got = interp.load(bridge).capture(episode, "resid_post")["resid_post"]
    assert not got[:, 1].any() and got[:, 0].all()
    assert bridge.hook_dict["blocks.1.hook_out"].has_hooks()


def test_compatibility_mode_is_recorded(episode):
    bridge = tiny.pair("gpt2")[1].bridge
    bridge.enable_compatibility_mode(disable_warnings=True)
    model = interp.load(bridge, tokenizer=tiny.tokenizer())
    with pytest.warns(UserWarning, match="compatibility mode"):
        got = model.capture(episode, "resid_post")["resid_post"]
    _, cache = bridge.run_with_cache(
        tiny.tokenizer()(episode.prompts[0], return_tensors="pt").input_ids
    )
    torch.testing.assert_close(got[0, 1], cache["blocks.1.hook_resid_post"][0, -1])
    assert model.record()["compatibility_mode"]


def test_device_map_auto_and_offloaded_weights(model_folder, episode, tmp_path):
    plain = tiny.transformer("llama-gqa")
    tiny.assert_matches(
        interp.load(model_folder, device_map="auto", dtype="float32"), plain, episode
    )
    places = {"model": "disk", "lm_head": "cpu"}
    part = AutoModelForCausalLM.from_pretrained(
        model_folder, device_map=places, offload_folder=tmp_path
    )
    with pytest.raises(interp.InterpError, match="offloaded"):
        interp.load(part)


def test_layers_that_accelerate_wraps_give_the_same(model_folder, episode):
    from accelerate import dispatch_model

    model = AutoModelForCausalLM.from_pretrained(model_folder, attn_implementation="eager")
    names = ["lm_head", "model.embed_tokens", "model.norm", "model.rotary_emb"]
    places = dict.fromkeys([*names, *(f"model.layers.{n}" for n in range(3))], "cpu")
    hooked = interp.load(dispatch_model(model, places, force_hooks=True))
    assert tiny.assert_matches(hooked, tiny.transformer("llama-gqa"), episode).layout == "tree"


def compile_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


def compile_layers(model):
    for number, layer in enumerate(model.model.layers):
        model.model.layers[number] = torch.compile(layer, backend="eager")
    return model


def compile_in_place(model):
    model.compile(backend="eager")
    return model


@pytest.mark.parametrize(
    "compiled",
    [partial(torch.compile, backend="eager"), compile_forward, compile_layers, compile_in_place],
)
@pytest.mark.usefixtures("terse")
def test_a_block_acts_on_a_compiled_model(compiled, model, episode):
    hooked = interp.load(compiled(tiny.transformer("llama-gqa")), tokenizer=tiny.tokenizer())
    block = interp.Block("simple", sinks=True)
    got = hooked.score(episode, interventions=block)["logp_answer"]
    assert got.equals(model.score(episode, interventions=block)["logp_answer"])
    assert (got - model.score(episode)["logp_answer"]).abs().min() > 0.01


def test_a_run_says_that_the_commit_of_a_loaded_model_is_unknown(model):
    assert model.revision is None
    assert "passed in memory" in model.record()["revision_note"]


@pytest.mark.weights
def test_the_commit_of_a_loaded_model_is_recorded_where_it_is_known(smol):
    plain = tiny.transformer("llama-gqa")
    plain.config.name_or_path = smol.name
    with pytest.warns(UserWarning, match="its tokenizer comes from main"):
        assert interp.load(plain).revision is None
    assert interp.load(plain, revision="main").record()["revision"] == smol.revision
    plain.config.name_or_path = str(Path(cached_file(smol.name, "config.json")).parent)
    assert interp.load(plain).revision == smol.revision
    options = {"k": 1, "kc": 1, "queries": 1, "style": "vanilla"}
    assert interp.sweep(smol, **options)._run.model["revision"] == smol.revision
