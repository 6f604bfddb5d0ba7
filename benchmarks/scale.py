"""Capture at ten times the usual size: its time and memory, and whether the report opens.

Each size runs in a process of its own, since a process's peak memory never falls.
"""

import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import torch
from capture import distinct_tokens

import interp
from interp.model.text.tokens import Tokens
from interp.settings.model import DEFAULT_MODEL

TASK = "past-tense+swap"
# Examples of each simple task, and composite queries, to which as many simple ones are added.
SIZES = [(10, 100), (10, 1000), (115, 100), (115, 1000)]
_MB = 2**20


def operations(model: interp.HookedModel, tokens: Tokens) -> int:
    """The multiplications that the job needs: the blocks' weights, and attention to the context."""
    weights = sum(each.numel() for each in model.bridge.blocks.parameters() if each.ndim == 2)
    rows, shared, config = distinct_tokens(tokens), len(tokens.prefix), model.bridge.cfg
    pairs = shared * shared // 2 + (rows - shared) * shared
    return rows * weights + 2 * pairs * config.n_heads * config.d_head * model.n_layers


def _peak() -> int:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure(name: str, device: str, k: int, queries: int) -> list[float]:
    model, task = interp.load(name, device=device), interp.task(TASK)
    episode = task.episode(k=k, queries=queries)
    model.capture(task.episode(k=0, kc=1, queries=1))  # Reads every weight into memory.
    before, start = _peak(), time.perf_counter()
    kept = model.capture(episode)["attn_out"].cpu()
    seconds, grown = time.perf_counter() - start, _peak() - before
    tokens, config = model.info.tokenise(episode), model.bridge.cfg
    width = (config.n_key_value_heads or config.n_heads) * config.d_head
    keys = 2 * len(tokens.prefix) * width * model.n_layers * kept.element_size()
    sizes = [len(tokens.prefix), len(episode.queries)]
    return [*sizes, seconds, operations(model, tokens), grown / _MB, (kept.nbytes + keys) / _MB]


def open_report(name: str, device: str, k: int, queries: int) -> str:
    from playwright.sync_api import sync_playwright

    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as browsers:
        options = {"task": TASK, "k": k, "queries": queries, "device": device}
        interp.layer_sim(name, **options, score=False, out=folder)
        report = Path(folder, "report.html")
        page = browsers.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(report.as_uri())
        page.wait_for_selector("body[data-drawn]", timeout=120_000)
        seconds = time.perf_counter() - start
        return (
            f"layer-sim at the largest size peaks at {_peak() / _MB:.0f} MB. Its report has "
            f"{report.stat().st_size / _MB:.0f} MB, and draws in {seconds:.1f} s."
        )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--model", "name", default=DEFAULT_MODEL)
@click.option("--device", default="auto")
def main(name: str, device: str) -> None:
    columns = ["context", "queries", "seconds", "x time", "x work", "MB added", "MB needed"]
    print("".join(f"{column:>11}" for column in columns))
    spawn, first = multiprocessing.get_context("spawn"), None
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for size in SIZES:
            shared, queries, seconds, work, *memory = pool.submit(
                measure, name, device, *size
            ).result()
            first = first or (seconds, work)
            row = [shared, queries, seconds, seconds / first[0], work / first[1], *memory]
            print("".join(f"{value:11.1f}" for value in row), flush=True)
        print(pool.submit(open_report, name, device, *SIZES[-1]).result())


if __name__ == "__main__":
    main()
