import functools
import itertools
import shutil
from pathlib import Path

import pytest

from kcode.cli import main
from tests.execution.opencl.conftest import clang, toolchain  # noqa: F401
from tests.tasks.causal_lm.conftest import kcode  # noqa: F401

STORED = Path(__file__).parents[2] / "stored" / "format-1" / "synthesis"
SMALL = "--preset=tiny --layers=1 --hidden-size=32 --intermediate-size=64 --sequence-length=80"


@pytest.fixture
def synthesis(kcode):  # noqa: F811
    return functools.partial(kcode, recipe="kernel_synthesis")


@pytest.fixture(scope="session")
def simple_kernels(tmp_path_factory):
    """A file of 84 kernels that are so alike that a model learns them in seconds."""
    operators = [ops for count in (1, 2, 3) for ops in itertools.product("+-*/", repeat=count)]
    path = tmp_path_factory.mktemp("kernels") / "simple.cl"
    path.write_text(
        "".join(
            f"kernel void k{number}(global float* x, global float* y) {{\n"
            f"  int i = get_global_id(0);\n  y[i] = x[i]{''.join(f' {o} x[i]' for o in ops)};\n}}\n"
            for number, ops in enumerate(operators)
        )
    )
    return path


@pytest.fixture(scope="session")
def finished_run(simple_kernels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    flags = f"{SMALL} --max-steps=300 --eval-steps=150 --count=8 --test-fraction=0.1 --slices=0"
    words = [*flags.split(), f"--data={simple_kernels}", f"--output-dir={folder}"]
    assert main(["kernel_synthesis", *words]) == 0
    return folder


@pytest.fixture
def run(finished_run, tmp_path):
    """A copy of a run on `simple_kernels`, for one test to write in."""
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def stored_run(tmp_path):
    """Such a run that was trained once and for all, so that the slow tests need not train one."""
    later = shutil.ignore_patterns("explore.sqlite", "search.sqlite")
    return shutil.copytree(STORED, tmp_path / "run", ignore=later)
