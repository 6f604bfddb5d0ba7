"""Run by test_devices.py in a process of its own, where the stand-in accelerator is registered."""

import everywhere
import pytest
import stand_in
import tiny

import interp
from interp import registry
from interp.model.loading import untrained

pytestmark = pytest.mark.usefixtures("terse")


def load(name, place):
    if place == "two":
        model = everywhere.spread(name, "sim:0", "sim:1")
    else:
        model = tiny.transformer(name, tie_word_embeddings=False).to(place)
    return interp.load(model, tokenizer=tiny.tokenizer())


@pytest.mark.parametrize("experiment", registry.EXPERIMENTS)
def test_an_experiment_gives_the_cpus_tables(experiment):
    wanted = everywhere.run(experiment, load("llama-gqa", "cpu"))
    for place in ("sim:1", "two"):
        with stand_in.active():
            everywhere.assert_same_tables(
                everywhere.run(experiment, load("llama-gqa", place)), wanted
            )


@pytest.mark.parametrize("name", ["llama-gqa", "gpt2", "falcon", "gemma2", "mixtral"])
def test_an_architecture_spread_over_two(name):
    wanted = everywhere.use_directly(load(name, "cpu"))
    with stand_in.active():
        got = everywhere.use_directly(load(name, "two"))
    assert got == pytest.approx(wanted, abs=1e-3)


def test_a_folder_loads_onto_the_device(model, model_folder):
    with stand_in.active():
        got = everywhere.use_directly(interp.load(model_folder, device="sim:1"))
    assert got == pytest.approx(everywhere.use_directly(model), abs=1e-3)


def test_the_untrained_baseline_is_spread_as_its_model_is():
    with stand_in.active():
        blocks = untrained(load("llama-gqa", "two"), seed=0).load().blocks
        assert [str(next(block.parameters()).device) for block in blocks] == ["sim:0"] * 2 + [
            "sim:1"
        ]
