"""Where the time goes on a CPU: in a whole default `layer-sim`, and within one capture."""

import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import click

import interp
from interp.settings.model import DEFAULT_MODEL

# Where attention runs as oneDNN products, those count as products.
_KINDS = {"_linear_pointwise": "products", "mm": "products", "attention": "fused attention"}


@contextmanager
def stage(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"{name:32}{time.perf_counter() - start:7.1f} s")


def profile(model: "interp.HookedModel", episode: interp.Episode) -> None:
    import torch

    with torch.profiler.profile() as profiler:
        start = time.perf_counter()
        model.capture(episode)
        total = time.perf_counter() - start
    seconds: dict[str, float] = defaultdict(float)
    for event in profiler.key_averages():
        kind = next((kind for end, kind in _KINDS.items() if end in event.key), "other kernels")
        seconds[kind] += event.self_cpu_time_total / 1e6
    seconds["Python"] = total - sum(seconds.values())
    for kind, spent in seconds.items():
        print(f"{kind:32}{spent / total:7.0%} of a capture")


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--model", "name", default=DEFAULT_MODEL)
def main(name: str) -> None:
    warnings.simplefilter("ignore")
    with stage("imports"):
        import transformer_lens  # noqa: F401 (loading would import it)

        load, layer_sim = interp.load, interp.layer_sim
    with stage("loading"):
        model = load(name, device="cpu")
    with stage("capture, scoring, statistics"):
        result = layer_sim(model)
    with stage("report and folder"), tempfile.TemporaryDirectory() as folder:
        result.save(folder)
    profile(model, result.episodes[0])


if __name__ == "__main__":
    main()
