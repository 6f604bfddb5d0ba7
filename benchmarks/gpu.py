"""Run the GPU tests, then time capture, scoring and the experiments on Mistral-7B's shape.

The weights are random, so nothing is downloaded. It needs about 40 GB of GPU memory.
"""

import os
import subprocess
import sys
from pathlib import Path

import attribution
import capture
import click
import experiments
import function_vectors
import knockout
import scoring
import torch
import tracing
from random_model import random_mistral

import interp

_ROOT = Path(__file__).parent.parent
_TOY_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 4000,
}
# So that the tables are printed whatever becomes of the tests.
_SECONDS_FOR_TESTS = 240


def gpu_tests_pass() -> bool:
    folders = ["tests/devices", "tests/model/test_capture.py"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu", *folders]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    try:
        finished = subprocess.run(command, cwd=_ROOT, env=offline, timeout=_SECONDS_FOR_TESTS)
    except subprocess.TimeoutExpired:
        print(f"The GPU tests did not end within {_SECONDS_FOR_TESTS} seconds.")
        return False
    return finished.returncode == 0


@click.command(help=__doc__)
@click.option("--toy", is_flag=True, help="A tiny model on the CPU, to test this script.")
def main(toy: bool) -> None:
    if not toy and not torch.cuda.is_available():
        sys.exit("There is no CUDA device here. --toy runs this script on the CPU.")
    passed = gpu_tests_pass()
    if toy:
        plain, tokenizer = random_mistral("cpu", "float32", **_TOY_SHAPE)
        queries, contexts, sample, repeats = 4, 2, 2, 1
        sizes = {"k": 2, "queries": 2}
    else:
        plain, tokenizer = random_mistral("cuda", "bfloat16")
        queries, contexts, sample, repeats = 100, 20, 10, 3
        sizes = {}
    model, task = interp.load(plain, tokenizer=tokenizer), "past-tense+swap"
    print(f"Guard, {model.record()['guard']}\n")
    capture.measure(model, plain, queries, sample, batch=50, repeats=repeats)
    print("Random weights never end an answer, so scoring runs every query to its limit.")
    scoring.measure(model, plain, task, queries, queries, [1], sample, repeats)
    scoring.measure(model, plain, task, contexts, 1, [contexts], contexts, repeats)
    knockout.measure(model, sample, repeats)
    tracing.measure(model, sample, repeats=1, **sizes)
    attribution.measure(model, sample=2, repeats=repeats, **sizes)
    function_vectors.measure(model, sample=2, repeats=1, heads=2, **sizes)
    experiments.print_seconds(model, ["lens", "repair"], **sizes)
    if not passed:
        sys.exit("Some GPU tests failed: see above.")


if __name__ == "__main__":
    main()
