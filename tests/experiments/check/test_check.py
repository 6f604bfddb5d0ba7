"""`check` tells a right layout from a wrong one."""

import pytest
import tiny

from interp.cli.main import main
from interp.model.engine import architectures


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
