import os
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from kcode.training.devices.allocator import (
    share_one_arena,  # Importing kcode picks the Keras backend.
)

share_one_arena()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_configure(config):
    """A run's tests share their compiled programs, and find none from an earlier run."""
    jax.config.update("jax_disable_most_optimizations", True)
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="kcode-compiled-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name


@pytest.fixture(autouse=True)
def quick_compiling(request):
    """A toy model's time goes into compiling, so its machine code is left unoptimised.

    Published models, new processes and tests marked `optimised` get the code that users do.
    """
    is_real = "hub_folder" in request.fixturenames or request.node.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", not is_real)


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds the public data sets, such as `mbpp/mbpp.jsonl`."""
    if "KCODE_TEST_DATA" not in os.environ:
        pytest.skip("set KCODE_TEST_DATA to a folder that holds mbpp/mbpp.jsonl")
    return Path(os.environ["KCODE_TEST_DATA"])


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="install the `reference` extra")


@pytest.fixture(scope="session")
def transformers(torch):
    return pytest.importorskip("transformers", reason="install the `reference` extra")


@pytest.fixture(scope="session")
def hub_folder():
    """Downloads a model's files by name, and skips the test where the hub will not give them."""
    from huggingface_hub import snapshot_download

    def download(name):
        try:
            patterns = ["*.json", "merges.txt", "model.safetensors"]
            return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))
        except OSError as error:
            pytest.skip(f"{name} did not download: {error}")

    return download
