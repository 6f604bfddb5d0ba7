"""Timing several routes to one result against each other."""

import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import torch

import interp

Route = tuple[Callable[[], Any], float]
"""What to time, and what to multiply the time by if it does only a sample of the job."""


def race(
    routes: dict[str, Route], model: interp.HookedModel, repeats: int
) -> tuple[dict[str, float], dict[str, Any]]:
    """Each route's median seconds and its result. They take turns, so a busy spell slows all."""
    device = model.device
    place = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    if device.type != "cpu":
        place = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    print(f"{model.name}, {model.dtype}, {place}")
    seconds: dict[str, list[float]] = {label: [] for label in routes}
    results = {}
    for _ in range(repeats):
        for label, (route, scale) in routes.items():
            start = time.perf_counter()
            results[label] = route()
            if device.type != "cpu":
                torch.accelerator.synchronize()
            seconds[label].append((time.perf_counter() - start) * scale)
    return {label: statistics.median(each) for label, each in seconds.items()}, results


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown, as the docs hold it."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(row), "|", flush=True)
    print(flush=True)


def print_ratios(seconds: dict[str, float]) -> None:
    """Each route's time, and that over the first route's."""
    ours, least = next(iter(seconds.items()))
    rows = [[label, f"{time:.2f}", f"{time / least:.2f}"] for label, time in seconds.items()]
    print_table(["Route", "Seconds", f"Over {ours}"], rows)
