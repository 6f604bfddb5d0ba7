"""Models that the user has loaded: bridges, and models that accelerate has placed."""

import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM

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
    assert model.info.record(bridge)["compatibility_mode"]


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
