"""The benchmark's routes must compute the same thing. Their speed is not tested."""

import runpy
from pathlib import Path

import tiny
import torch

BENCHMARK = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "capture.py"))


@torch.no_grad()
def test_the_routes_agree(model, episode):
    ours = model.capture(episode)["attn_out"]
    assert tiny.relative_error(ours, BENCHMARK["per_prompt"](model, episode.prompts)) < 1e-4
    assert tiny.relative_error(ours, BENCHMARK["copied_cache"](model, episode, batch=3)) < 1e-4
