"""`kcode doctor`, on this machine and on made-up ones."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys

import jax
import keras
import pytest

from kcode.cli import doctor, main
from tests.machines import add_gpu, add_package, add_pci_device


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    """A CPU machine, with an NVIDIA driver that finds no GPU, as a cluster's login node has."""
    if jax.default_backend() != "cpu":
        pytest.skip("needs JAX on a CPU")
    add_gpu(tmp_path, monkeypatch, "No devices were found")
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")  # JAX sets it wherever there is no TPU.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    platforms = jax.config.jax_platforms
    jax.config.update("jax_platforms", None)
    yield
    jax.config.update("jax_platforms", platforms)


def examine(capfd):
    status = main(["doctor", "--json"])
    report = json.loads(capfd.readouterr().out)
    return status, report["ok"], {finding["name"]: finding for finding in report["findings"]}


def fixes(findings):
    return {finding.name: finding.fix for finding in findings if finding.fix}


def test_a_plain_cpu_machine_needs_no_fix(capfd):
    home = os.environ.get("JAVA_HOME")
    if not (javac := shutil.which("javac", path=f"{home}/bin" if home else None)):
        pytest.skip("needs a JDK, 11 or later, on PATH or in JAVA_HOME")
    version = re.search(r"javac (\S+)", subprocess.check_output([javac, "-version"], text=True))[1]
    status, ok, findings = examine(capfd)
    assert [finding for finding in findings.values() if finding["fix"]] == []
    assert (status, ok) == (0, True)
    assert {"cpu", "jax", "keras", "network", "file writes"} <= findings.keys()
    assert findings["java"]["found"].startswith(f"JDK {version} in /")


def test_a_missing_jdk_is_the_only_fix(capfd, monkeypatch, tmp_path):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    status, ok, findings = examine(capfd)
    assert (status, ok) == (1, False)
    assert [name for name in findings if findings[name]["fix"]] == ["java"]
    assert "no javac on PATH; install a JDK" in findings["java"]["fix"]
    assert "no node on PATH; install Node.js" in findings["javascript"]["found"]
    assert "no g++ on PATH; install GCC" in findings["cpp"]["found"]


def test_an_unused_tpu_needs_a_fix(monkeypatch, tmp_path):
    add_pci_device(tmp_path, monkeypatch, "0x1ae0", "0x0063")
    fix = "there is a TPU that JAX does not use; run `pip install 'jax[tpu]'`"
    assert fixes(doctor._devices()) == {"cpu": fix}


def test_an_unused_gpu_needs_a_fix_unless_it_was_turned_off(monkeypatch, tmp_path):
    add_gpu(tmp_path, monkeypatch)
    assert "a GPU that JAX does not use; run `pip install 'jax[cuda" in next(doctor._devices()).fix
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert next(doctor._devices())[2:] == ("1 × cpu, as CUDA_VISIBLE_DEVICES hides the GPU", "")
    jax.config.update("jax_platforms", "cpu")
    assert next(doctor._devices())[2:] == ("1 × cpu, as JAX_PLATFORMS leaves out the GPU", "")


@pytest.mark.parametrize(
    ("name", "module"), [("tensorflow-datasets", "kcode.data.named"), ("optax", "optax")]
)
def test_a_library_that_is_installed_and_does_not_import_needs_a_fix(name, module, monkeypatch):
    assert fixes(doctor._libraries()) == {}
    monkeypatch.setitem(sys.modules, module, None)
    found = fixes(doctor._libraries())
    assert found.keys() == {name}
    assert found[name].startswith("it does not import (ModuleNotFoundError")


def test_a_requirement_that_is_missing_or_too_old_needs_a_fix(monkeypatch, tmp_path):
    add_package(tmp_path, "kcode", "0.1", "protobuf>=6", "absent>=1", "other; extra == 'search'")
    add_package(tmp_path, "protobuf", "5.29.6")
    monkeypatch.syspath_prepend(tmp_path)
    assert fixes(doctor._libraries()) == {
        "protobuf": "run `pip install 'protobuf>=6'`",
        "absent": "run `pip install 'absent>=1'`",
    }


@pytest.mark.parametrize("is_stranded", [True, False])
def test_the_cuda_plugin_must_have_jaxlibs_version(is_stranded, monkeypatch, tmp_path):
    version = "0.4.0" if is_stranded else importlib.metadata.version("jaxlib")
    add_package(tmp_path, "jax-cuda13-plugin", version)
    monkeypatch.syspath_prepend(tmp_path)
    assert list(fixes(doctor._libraries())) == ["jax-cuda13-plugin"] * is_stranded


def test_keras_on_another_backend_needs_a_fix(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "tensorflow")
    assert fixes(doctor._libraries()).keys() == {"keras backend"}
