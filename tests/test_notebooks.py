from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_are_stored_without_outputs_and_run(path, model_folder, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    sizes = {"causes": "2, 2", "erasure": "4, 1"}.get(path.stem, "10, 8")
    for cell in notebook.cells:
        assert not cell.get("outputs")
        if "parameters" in cell.metadata.get("tags", []):
            cell.source += f"\nMODEL, QUERIES, CONTEXTS, K = {str(model_folder)!r}, {sizes}, 3"
            # The tiny tokenizer has no unseen symbol that is as short as its `#`.
            cell.source += "\nOPERATORS = '+,?'"
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any("<iframe" in d.get("text/html", "") or "plotly" in "".join(d) for d in shown)
