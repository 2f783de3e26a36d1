import gc
import os
import tempfile
from pathlib import Path
from unittest import mock

import jax
import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import junkdrawer

# Importing kcode picks the Keras backend.
from kcode.machine.allocator import share_one_arena

share_one_arena()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


# These compile in a third of the time. XLA aborts on a flag that it does not know.
QUICK_COMPILING = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
QUICK_COMPILING *= jax.__version_info__ < (0, 11)

# The files that take longest go first, so that no worker is left to finish one alone.
FIRST = "tests/test_", "tests/tasks/", "tests/training/", "tests/models/", "tests/stored/"
FIRST += "tests/api/", "tests/execution/", "tests/runs/", "tests/decoding/"


def set_jax_option(name, value):
    """In this process, and in those that it starts."""
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


def pytest_configure(config):
    """A toy model's time goes into compiling, so its machine code is left unoptimised.

    A run's tests share their compiled programs, and find none from an earlier run.
    """
    set_jax_option("jax_disable_most_optimizations", True)
    set_jax_option("jax_persistent_cache_min_compile_time_secs", 0)
    set_jax_option("jax_traceback_in_locations_limit", 0)
    set_jax_option("jax_include_full_tracebacks_in_locations", False)
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="kcode-compiled-")
        config.add_cleanup(folder.cleanup)
        set_jax_option("jax_compilation_cache_dir", folder.name)
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {QUICK_COMPILING}".strip()
        # Each worker has one core, and the threads of a pool spin while they wait for another.
        os.environ.update(PJRT_NPROC="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(start) for start in FIRST])


def pytest_collection_finish():
    """The garbage collector need not go through the imported libraries again and again."""
    gc.freeze()
    gc.set_threshold(50_000)
    # Hypothesis times each collection with a callback, which would swallow a test's Ctrl-C.
    junkdrawer._gc_initialized = True


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """Only a power cut would show the difference. New processes still wait."""
    with mock.patch("os.fsync", os.fstat):
        yield


@pytest.fixture(autouse=True)
def optimising(request):
    """Published models, and tests marked `optimised`, run long enough to repay it."""
    is_real = "hub_folder" in request.fixturenames or request.node.get_closest_marker("optimised")
    set_jax_option("jax_disable_most_optimizations", not is_real)
    yield
    set_jax_option("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds the public data sets, such as `mbpp/mbpp.jsonl`."""
    if "KCODE_TEST_DATA" not in os.environ:
        pytest.skip("set KCODE_TEST_DATA to a folder that holds mbpp/mbpp.jsonl")
    return Path(os.environ["KCODE_TEST_DATA"])


@pytest.fixture(scope="session")
def torch():
    """On one thread, as several spin while they wait for a core that another test has."""
    torch = pytest.importorskip("torch", reason="install the `reference` extra")
    torch.set_num_threads(1)
    return torch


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
