import json
from pathlib import Path

import pytest

from kcode.cli import catalog

FOLDER = Path(__file__).parents[1] / "recipes/notebooks"


@pytest.fixture(scope="module")
def kernel():
    """One for all the notebooks, so that the libraries are imported once."""
    from jupyter_client import AsyncKernelManager
    from jupyter_core.utils import run_sync

    manager = AsyncKernelManager()
    yield manager
    if manager.has_kernel:
        run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", catalog.recipes())
def test_a_notebook_runs_offline_and_ends_in_a_picture(recipe, kernel, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    notebook = nbformat.read(FOLDER / f"{recipe}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))
    parameters.source += '\nPRESET = "tiny"'
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(f"%cd {tmp_path}\n%reset -f"))
    client = nbclient.NotebookClient(notebook, kernel, timeout=900)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    assert "image/png" in notebook.cells[-1].outputs[-1].data
    run = tmp_path / "runs" / f"{recipe}-tiny"
    assert json.loads((run / "results.json").read_text())["steps"] > 0
    assert f"kcode {recipe} --preset=tiny\n" in (run / "model/README.md").read_text()
    assert "data:image/svg+xml" in (run / "report.html").read_text()
