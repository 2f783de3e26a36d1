import json
from pathlib import Path

import pytest

from kcode.cli import catalog

FOLDER = Path(__file__).parents[1] / "recipes/notebooks"


@pytest.mark.slow
@pytest.mark.parametrize("recipe", catalog.recipes())
def test_a_notebook_runs_offline_at_tiny_and_ends_in_a_picture(recipe, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    notebook = nbformat.read(FOLDER / f"{recipe}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))
    parameters.source += '\nPRESET = "tiny"'
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    nbclient.execute(notebook, cwd=tmp_path, timeout=900)
    assert "image/png" in notebook.cells[-1].outputs[-1].data
    run = tmp_path / "runs" / f"{recipe}-tiny"
    assert json.loads((run / "results.json").read_text())["steps"] > 0
    assert f"kcode {recipe} --preset=tiny\n" in (run / "model/README.md").read_text()
    assert "data:image/svg+xml" in (run / "report.html").read_text()
