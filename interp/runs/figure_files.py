"""The `figures` folder of a run. Its index tells our files from those that a user has added."""

import json
from collections.abc import Mapping
from pathlib import Path

from interp.errors import InterpError
from interp.runs.atomic import replacing

FIGURES = "figures"
_INDEX = "index.json"


def own_figures(folder: Path) -> set[str]:
    """The names of the files that we wrote in the `figures` of this run folder."""
    try:
        return {_INDEX, *json.loads((folder / FIGURES / _INDEX).read_bytes())["figure_files"]}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def write_figures(files: Mapping[str, bytes], folder: Path) -> None:
    """Add the files, in place of earlier exports of the same name."""
    figures = folder / FIGURES
    exported = own_figures(folder)
    for name in (_INDEX, *files):
        if name not in exported and (figures / name).exists():
            raise InterpError(f"{figures / name} is not part of the run and would be lost.")
    # The index goes first, so that it covers whatever an interrupt leaves.
    names = (exported - {_INDEX}) | set(files)
    index = json.dumps({"figure_files": sorted(names)}, indent=2) + "\n"
    for name, content in {_INDEX: index.encode(), **files}.items():
        with replacing(figures / name) as draft:
            draft.write_bytes(content)
