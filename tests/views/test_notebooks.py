import os
import sysconfig
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
SHOWN = {
    "1-quick-start": ["200 cuts", "median", "\tvoice2\t", "<audio", "<svg", "heard:"],
    "2-resume-and-ranks": ["Batches by rank and step", "<audio"],
    "3-from-lhotse": ["The same 64 cuts"],
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    """A failed shell command or display raises nothing, so look at what the cells show too."""
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "store notebooks without outputs"
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    for name in "IPYTHONDIR", "JUPYTER_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path / name))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = "".join(output.get("text") or output.get("data", {}).get("text/html", "") for output in outputs)
    assert [part for part in SHOWN[path.stem] if part not in shown] == []
    assert "Traceback" not in shown and all(output.output_type != "error" for output in outputs)
