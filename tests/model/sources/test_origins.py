"""Revisions, and models that come with their own code."""

import json
import shutil

import pytest
import tiny

import interp
from interp.model.sources.origins import locate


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
        tiny.assert_matches(model, tiny.transformer("llama-gqa"), episode)
    assert mark.exists()


@pytest.mark.weights
def test_a_revision_pins_the_files(smol):
    assert locate(smol.name, smol.revision) == locate(smol.name, "main") == smol.info.origin
    with pytest.raises(interp.InterpError, match="SmolLM2-135M"):
        interp.load(smol.name, revision="no-such-branch")
