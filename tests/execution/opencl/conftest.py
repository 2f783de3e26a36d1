import shutil

import pytest

from kcode.execution.opencl.toolchain import Toolchain


@pytest.fixture(scope="session")
def toolchain():
    with Toolchain(workers=2) as started:
        yield started


@pytest.fixture(scope="session")
def clang():
    if not (path := shutil.which("clang")):
        pytest.skip("install clang")
    return path
