"""Adapters, bridges, revisions, remote code and `check`."""

import json
import shutil

import peft
import pytest
import tiny
import torch
from transformers import AutoModelForCausalLM

import interp
from interp.cli.main import main
from interp.model.engine import architectures
from interp.model.sources.identity import files_digest
from interp.model.sources.origins import locate

SITES = ["z", "resid_post"]


def assert_matches(hooked, model, episode):
    wanted, got = tiny.reference(model, tiny.tokenizer(), episode), hooked.capture(episode, SITES)
    assert tiny.relative_error(got["resid_post"], wanted["last"]["resid_post"]) < 1e-4
    return got


def adapted(name, folder):
    """A saved base, and an unmerged LoRA on all its linear layers."""
    tiny.transformer(name).save_pretrained(folder / "base")
    tiny.tokenizer().save_pretrained(folder / "base")
    base = AutoModelForCausalLM.from_pretrained(folder / "base", attn_implementation="eager")
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(base, config).eval()
    model.save_pretrained(folder / "adapter")
    return model


@pytest.mark.parametrize("name", ["llama-gqa", "gpt2", "gpt-neox", "phi3-window"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_an_adapter_equals_peft_and_leaves_a_loaded_one_intact(name, episode, tmp_path):
    model = adapted(name, tmp_path)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    got = assert_matches(interp.load(tmp_path / "adapter", device="cpu"), model, episode)
    assert_matches(interp.load(model), model, episode)
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    base = interp.load(tmp_path / "base", device="cpu").capture(episode, SITES)
    assert tiny.relative_error(base["z"], got["z"]) > 0.01


def test_a_run_names_the_base_and_a_sweep_sees_either_change(tmp_path):
    model, folder = adapted("llama-gqa", tmp_path), str(tmp_path / "adapter")
    assert interp.load(folder)._facts()["base"] == str(tmp_path / "base")
    assert interp.load(model).name == f"{tmp_path / 'base'} with an adapter"
    digests = [files_digest(locate(folder, None))]
    tiny.transformer("llama-gqa", initializer_range=0.1).save_pretrained(tmp_path / "base")
    digests.append(files_digest(locate(folder, None)))
    next(each for each in model.parameters() if each.ndim == 2 and each.shape[0] == 8).data += 1
    model.save_pretrained(folder)
    assert len({*digests, files_digest(locate(folder, None))}) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "PROMPT_TUNING"}, "Only LoRA"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"r": 4}, "does not fit"),
        ({"target_modules": ["q_proj"]}, "have no place"),
        ({"target_modules": ["nothing"]}, "Cannot load"),
        ({"init_lora_weights": "pissa"}, "changes the base's weights"),
    ],
)
def test_an_adapter_that_would_load_wrongly_is_refused(change, message, tmp_path):
    adapted("llama-gqa", tmp_path)
    path = tmp_path / "adapter" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(interp.InterpError, match=message):
        interp.load(path.parent)


def test_a_damaged_or_doubled_adapter_is_refused(model_folder, tmp_path):
    (tmp_path / "adapter_config.json").write_text("{")
    with pytest.raises(interp.InterpError, match="is damaged"):
        interp.load(tmp_path)
    shutil.copytree(model_folder, tmp_path, dirs_exist_ok=True)
    with pytest.raises(interp.InterpError, match="both a model and an adapter"):
        interp.load(tmp_path)


@pytest.mark.parametrize("name", ["gpt2", "opt", "mistral-window"])
def test_a_bridge_is_used_with_the_hooks_that_it_has(name, episode, tmp_path):
    from transformer_lens.model_bridge import TransformerBridge

    (model := tiny.transformer(name)).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    bridge = TransformerBridge.boot_transformers(str(tmp_path), device="cpu")
    assert assert_matches(interp.load(bridge), model, episode).layout == "tree"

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
    assert model._facts()["compatibility_mode"]


def test_device_map_auto_and_offloaded_weights(model_folder, episode, tmp_path):
    plain = tiny.transformer("llama-gqa")
    assert_matches(interp.load(model_folder, device_map="auto", dtype="float32"), plain, episode)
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
    assert assert_matches(hooked, tiny.transformer("llama-gqa"), episode).layout == "tree"


def test_remote_code_runs_only_when_asked_for(model_folder, episode, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    folder, mark = shutil.copytree(model_folder, tmp_path / "model"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(mark)!r}).touch()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class LlamaForCausalLM(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    own = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.LlamaForCausalLM"}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own", "auto_map": own}))
    with pytest.raises(interp.InterpError, match="its own Python code"):
        interp.load(folder)
    assert not mark.exists()
    with pytest.warns(UserWarning, match="untested on own"):
        model = interp.load(folder, device="cpu", trust_remote_code=True)
        assert_matches(model, tiny.transformer("llama-gqa"), episode)
    assert mark.exists()


@pytest.mark.weights
def test_a_revision_pins_the_files(smol):
    assert locate(smol.name, smol.revision) == locate(smol.name, "main") == smol._origin
    with pytest.raises(interp.InterpError, match="SmolLM2-135M"):
        interp.load(smol.name, revision="no-such-branch")


def test_options_that_cannot_apply_are_refused(model, model_folder):
    for given, options, message in [
        (model_folder, {"revision": "main"}, "has no revisions"),
        (model_folder, {"device": "cpu", "device_map": "auto"}, "not both"),
        (model_folder, {"torch_dtype": "float16"}, "Unknown option 'torch_dtype'"),
        (model_folder, {"chat_template": True}, "has no chat template"),
        (model, {"revision": "main"}, "leave out revision"),
        (model, {"tokenizer": tiny.tokenizer()}, "keeps its tokenizer"),
        (torch.nn.Linear(1, 1), {}, "Cannot use a Linear"),
    ]:
        with pytest.raises(interp.InterpError, match=message):
            interp.load(given, **options)


@pytest.mark.parametrize(
    ("name", "forget", "code", "said"),
    [
        ("mistral-window", False, 0, "Tree equals plain"),
        ("mistral-window", True, 3, "Tree DIFFERS FROM plain"),
        ("phi3-longrope", False, 0, "Commands use the plain layout"),
        ("bloom", False, 0, "Commands use the plain layout"),
    ],
)
@pytest.mark.usefixtures("terse")
def test_check(name, forget, code, said, tmp_path, capsys, monkeypatch):
    if forget:
        monkeypatch.setitem(architectures.WINDOWED_LAYERS, "mistral", "none")
    tiny.transformer(name).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    assert main(["check", f"--model={tmp_path}", "--k=1", "--kc=1", "--queries=1"]) == code
    assert said in capsys.readouterr().out
