import pytest
import tiny
import torch

import interp

SMOL = "HuggingFaceTB/SmolLM2-135M"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (
        torch.cuda.is_available() or torch.backends.mps.is_available()
    ):
        pytest.skip("no GPU")


@pytest.fixture(scope="session")
def episode():
    return interp.task("past-tense+swap").episode(k=2, kc=1, queries=4)


@pytest.fixture(scope="session")
def model():
    return tiny.pair("llama-gqa")[1]


@pytest.fixture(scope="module")
def terse():
    """Outputs stop after this many tokens: a random model would never end its line."""
    with pytest.MonkeyPatch.context() as patch:
        cut_short = property(lambda r: bool(r.ids) and (r.ends_line(r.ids[-1]) or len(r.ids) >= 3))
        patch.setattr("interp.model.answers.Reply.done", cut_short)
        yield 3


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny.transformer("llama-gqa").save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def smol():
    return interp.load(SMOL, device="cpu")
