"""Finding the hardware, and a notebook's install. `benchmarks/colab.py` has the real packages."""

import json
import os
import shutil
import subprocess
import sys
import types
import venv
from pathlib import Path
from unittest import mock

import packaging
import pytest
from jax._src import hardware_utils

from kcode import KcodeError
from kcode.cli import catalog
from kcode.machine import accelerators, notebook
from tests.machines import add_gpu, add_package, add_pci_device

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("hardware", "installed", "wanted"),
    [
        ("cpu", None, "jax"),
        ("cpu", "jax-cuda12-plugin", "jax[cuda12-local]"),
        ("cpu", "libtpu", "jax[tpu]"),
        ("gpu", None, "jax[cuda12]"),
        ("gpu", "jax-cuda12-plugin", "jax[cuda12]"),
        ("gpu", "jax-cuda13-plugin", "jax[cuda13]"),
        ("tpu", None, "jax[tpu]"),
    ],
)
def test_jax_is_asked_for_with_its_plugin(hardware, installed, wanted, monkeypatch, tmp_path):
    add_gpu(tmp_path, monkeypatch, *([] if hardware == "gpu" else ["No devices were found"]))
    network_card = "0x0042"
    add_pci_device(tmp_path, monkeypatch, "0x1ae0", "0x006f" if hardware == "tpu" else network_card)
    monkeypatch.setattr(accelerators, "installed_version", {installed: "0.7.2"}.get)
    assert accelerators.jax_requirement() == wanted


def test_every_tpu_that_jax_knows_is_found(monkeypatch, tmp_path):
    for device in hardware_utils._TPU_PCI_DEVICE_IDS:
        add_pci_device(tmp_path, monkeypatch, hardware_utils._GOOGLE_PCI_VENDOR_ID, device)
        assert accelerators.has_tpu()
    add_pci_device(tmp_path, monkeypatch, "0x8086", device)
    assert not accelerators.has_tpu()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Runs `notebook.install`, and so pip, in a small Colab whose index is a folder.

    It has JAX 1 with its plugin, and NumPy 1. JAX 2 takes that NumPy, and JAX 3 does not.
    """
    pip = pytest.importorskip("pip")
    venv.create(tmp_path / "venv", symlinks=True)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    for package in Path(pip.__file__).parent, Path(packaging.__file__).parent, ROOT / "kcode":
        (site / package.name).symlink_to(package)
    for version in 1, 2, 3:
        plugin = f"jax-cuda12-plugin=={version}; extra == 'cuda12'"
        needs = {"jax": [f"numpy>={version - 1}", plugin]}
        for name in "jax", "jax-cuda12-plugin", "numpy", "protobuf":
            stem = f"{name.replace('-', '_')}-{version}-py3-none-any"
            folder = site if version == 1 else tmp_path / stem
            add_package(folder, name, version, *needs.get(name, []), extras=["cuda12"])
            if version > 1:
                archive = Path(shutil.make_archive(folder, "zip", folder))
                archive.rename(archive.with_suffix(".whl"))
    add_gpu(tmp_path, monkeypatch)

    def run(requirements, imported, extras=()):
        add_package(site, "kcode", "0.1", *requirements)
        script = (
            f"from made_up import {imported}\n"
            "from kcode.machine.notebook import install\n"
            f"print(install({list(extras)}))"
        )
        settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": tmp_path, "PIP_CONFIG_FILE": os.devnull}
        environment = settings | {"PATH": os.environ["PATH"]}
        command = [tmp_path / "venv/bin/python", "-c", script]
        ran = subprocess.run(command, env=environment, cwd=site, capture_output=True, text=True)
        packages = {path.stem for path in site.glob("*.dist-info")} - {"kcode-0.1"}
        return (ran.stdout + ran.stderr).splitlines()[-1], " ".join(sorted(packages))

    return run


@pytest.mark.parametrize(
    ("requirements", "imported", "replaced", "packages"),
    [
        # Left alone, pip would take JAX 3 and replace NumPy.
        (["jax>=2", "protobuf>=2"], "numpy", [], "jax-2 jax_cuda12_plugin-2 numpy-1 protobuf-3"),
        (
            ["jax>=2", "protobuf>=2"],
            "numpy, protobuf",
            ["protobuf"],
            "jax-2 jax_cuda12_plugin-2 numpy-1 protobuf-3",
        ),
        (["jax>=3"], "numpy", ["numpy"], "jax-3 jax_cuda12_plugin-3 numpy-3 protobuf-1"),
    ],
)
def test_an_imported_package_is_replaced_only_if_it_must_be(
    install, requirements, imported, replaced, packages
):
    assert install(requirements, imported) == (str(replaced), packages)


def test_an_extra_is_installed_only_when_asked_for_and_a_failure_is_an_error(install):
    requirements = ["jax>=1", "absent; extra == 'opencl'"]
    before = "jax-1 jax_cuda12_plugin-1 numpy-1 protobuf-1"
    assert install(requirements, "numpy") == ("[]", before)
    message, packages = install(requirements, "numpy", ["opencl"])
    assert "pip could not install kcode's requirements" in message
    assert packages == before


def test_the_kernel_restarts_only_for_a_replaced_package(monkeypatch):
    shell, drive = mock.Mock(), mock.Mock()
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "google.colab", types.SimpleNamespace(drive=drive))
    monkeypatch.setattr(notebook, "install", lambda extras: [])
    assert notebook.set_up("mbpp-tiny") == Path("runs/mbpp-tiny")
    run = notebook.set_up("mbpp-tiny", on_drive=True)
    assert run == Path("/content/drive/MyDrive/kcode-runs/mbpp-tiny")
    drive.mount.assert_called_once_with("/content/drive")
    shell.kernel.do_shutdown.assert_not_called()
    monkeypatch.setattr(notebook, "install", lambda extras: ["protobuf"])
    with pytest.raises(KcodeError, match=r"another version of protobuf.*Run the notebook again"):
        notebook.set_up("mbpp-tiny")
    shell.kernel.do_shutdown.assert_called_once_with(restart=True)


def test_the_notebooks_set_up_alike():
    def set_up(recipe):
        cells = json.loads((ROOT / f"recipes/notebooks/{recipe}.ipynb").read_text())["cells"]
        return "".join(cells[3]["source"])

    assert len(set(map(set_up, catalog.recipes()))) == 1
