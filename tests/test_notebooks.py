"""Each recipe's notebook at `tiny`, and then a second run on the programs that it compiled."""

import functools
import json
import os

import matplotlib
import pytest

from kcode.cli import catalog
from kcode.data.token_cache import default_cache_dir
from tests.processes import ROOT, Forked

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("recipe", catalog.recipes())]

PRELUDE = """
from tests import short_runs
short_runs.shorten_presets()
short_runs.forbid_the_network()
short_runs.count_compilations()
"""
SECOND_RUN = f"""{PRELUDE}
import sys
from kcode.cli import main
assert main(sys.argv[1:]) == 0
print(short_runs.compiled())
"""


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """With them, kcode keeps compiled programs where it does for users, and finds none at first."""
    cache = {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    # Other libraries' caches stay where they are, since they take seconds to fill.
    cache["KF_RULE_CACHE_DIR"] = str(default_cache_dir().with_name("kingfisher") / "rule-cache")
    cache["MPLCONFIGDIR"] = matplotlib.get_cachedir()
    return cache | {"JAX_COMPILATION_CACHE_DIR": "", "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def executed(variables, tmp_path_factory):
    """Runs a recipe's notebook, once. They share a kernel, so that libraries are imported once."""
    import nbclient
    import nbformat
    from jupyter_client import AsyncKernelManager
    from jupyter_core.utils import run_sync

    kernel = AsyncKernelManager()
    environment = {k: v for k, v in (os.environ | variables).items() if v and k != "MPLBACKEND"}

    @functools.cache
    def execute(recipe):
        folder = tmp_path_factory.mktemp(recipe)
        notebook = nbformat.read(ROOT / f"recipes/notebooks/{recipe}.ipynb", as_version=4)
        assert not any(cell.get("outputs") for cell in notebook.cells)
        (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))
        parameters.source += '\nPRESET = "tiny"'
        (training,) = (cell for cell in notebook.cells if "= kcode.train(" in cell.source)
        training.source += "\nassert short_runs.compiled()"
        first = f"{'' if kernel.has_kernel else PRELUDE}\n%cd {folder}\n%reset -f"
        notebook.cells.insert(0, nbformat.v4.new_code_cell(first))
        parameters.source += "\nfrom tests import short_runs; short_runs.forget()"
        client = nbclient.NotebookClient(notebook, kernel, timeout=900)
        try:
            client.execute(cwd=ROOT, env=environment)
        finally:
            client.kc.stop_channels()
        return notebook, folder / "runs" / f"{recipe}-tiny"

    yield execute
    if kernel.has_kernel:
        run_sync(kernel.shutdown_kernel)(now=True)


def test_a_notebook_runs_offline_and_ends_in_a_picture(recipe, executed):
    notebook, run = executed(recipe)
    assert "image/png" in notebook.cells[-1].outputs[-1].data
    assert json.loads((run / "results.json").read_text())["steps"] > 0
    assert f"kcode {recipe} --preset=tiny\n" in (run / "model/README.md").read_text()
    assert "data:image/svg+xml" in (run / "report.html").read_text()


def test_a_second_run_with_another_seed_finds_every_program(recipe, executed, variables, tmp_path):
    executed(recipe)
    flags = recipe, "--preset=tiny", "--seed=1"
    assert Forked(SECOND_RUN, *flags, env=variables, cwd=tmp_path).result() == 0
