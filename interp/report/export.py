"""Each figure of a report as files of its own."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from plotly.graph_objects import Figure

from interp.report.page import render_page
from interp.report.paper import for_paper
from interp.report.sections import Report
from interp.runs.data import RunData
from interp.settings.output import IMAGES

_PNG_SCALE = 6  # 576 dots per inch.


def figure_files(
    run: RunData, report: Report, formats: Sequence[str]
) -> Iterator[dict[str, bytes]]:
    """Export a report's figures, and leave them as they are.

    Args:
        run: The run that the report is of.
        report: Its report.
        formats: Those of the images. The pages are made in any case.

    Yields:
        Files by name: first the pages, which need no browser, and then the images.
    """
    sections = {
        re.sub(r"[^\w-]", "_", section.name): section
        for section in report.sections
        if isinstance(section.body, Figure)
    }
    pages = {}
    for name, section in sections.items():
        alone = Report(report.title, [], report.digest, [section])
        pages[f"{name}.html"] = render_page(run, alone).encode()
    yield pages
    image_formats = [suffix for suffix in formats if suffix in IMAGES]
    if sections and image_formats:
        figures = {name: for_paper(section.body) for name, section in sections.items()}
        # In a thread, because a notebook's own event loop is already running in this one.
        with ThreadPoolExecutor(1) as thread:
            yield thread.submit(asyncio.run, _images(figures, image_formats)).result()


async def _images(figures: dict[str, Figure], formats: Sequence[str]) -> dict[str, bytes]:
    from kaleido import Kaleido

    files = {}
    # MathJax would be fetched from the network.
    async with Kaleido(mathjax=False) as browser:
        for name, figure in figures.items():
            size = {"width": figure.layout.width, "height": figure.layout.height}
            for suffix in formats:
                scale = _PNG_SCALE if suffix == "png" else 1
                options = {"format": suffix, "scale": scale, **size}
                files[f"{name}.{suffix}"] = await browser.calc_fig(figure, options)
    return files
