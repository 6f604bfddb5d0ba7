"""Each figure of a report as files of its own."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from plotly.graph_objects import Figure

from interp.report.page import render_page
from interp.report.paper import for_paper
from interp.report.parts import Report
from interp.runs.data import RunData
from interp.settings.output import IMAGES

_PNG_SCALE = 6  # 576 dots per inch.


def figure_files(
    run: RunData, report: Report, formats: Sequence[str]
) -> Iterator[dict[str, bytes]]:
    """Files by name: first the pages, which need no browser, and then the images."""
    sections = {
        re.sub(r"[^\w-]", "_", each.name): each
        for each in report.sections
        if isinstance(each.body, Figure)
    }
    yield {
        f"{name}.html": render_page(run, Report(report.title, [], report.digest, [each])).encode()
        for name, each in sections.items()
    }
    if sections and (images := [each for each in formats if each in IMAGES]):
        figures = {name: for_paper(each.body) for name, each in sections.items()}
        # In a thread, because a notebook's own event loop is already running in this one.
        with ThreadPoolExecutor(1) as thread:
            yield thread.submit(asyncio.run, _images(figures, images)).result()


async def _images(figures: dict[str, Figure], formats: Sequence[str]) -> dict[str, bytes]:
    from kaleido import Kaleido

    files = {}
    # MathJax would be fetched from the network.
    async with Kaleido(mathjax=False) as browser:
        for name, figure in figures.items():
            size = {"width": figure.layout.width, "height": figure.layout.height}
            for each in formats:
                options = {"format": each, "scale": _PNG_SCALE if each == "png" else 1, **size}
                files[f"{name}.{each}"] = await browser.calc_fig(figure, options)
    return files
