"""Every notebook runs from top to bottom."""

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT

FOLDER = ROOT / "notebooks"


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("[0-9]*.ipynb")))
def test_notebook(name):
    notebook = nbformat.read(FOLDER / name, as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": FOLDER}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any(output.output_type == "execute_result" for output in outputs)
    assert [output.text for output in outputs if "Warning" in output.get("text", "")] == []
