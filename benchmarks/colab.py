"""Rebuilds Colab's environment, and runs the notebooks' own cells in it at `tiny`, in one kernel.

    python benchmarks/colab.py [RECIPE ...] [--image october] [--import google.protobuf]

It needs uv, a Python 3.13, the `test` extra and about 5 GB of disk. An image has those of Colab's
packages that kcode shares or could break. `google.colab` is a stand-in. So are `nvidia-smi` and
NVIDIA's libraries: JAX is installed for a GPU and runs on the CPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from jupyter_client import KernelManager

ROOT = Path(__file__).resolve().parents[1]
RECIPES = sorted(path.stem for path in (ROOT / "recipes").glob("*.py"))


class Image(NamedTuple):
    date: str  # A package that is not pinned is the newest of that day.
    has_gpu: bool
    pins: str


# Colab publishes its lists in the repository googlecolab/backend-info. August's Python, NumPy,
# protobuf, transformers, tensorflow-metadata and JAX are from that month's list. Its other pins
# are from the lists of February and October, or the newest that agree with those six.
SHARED = """
    flax==0.11.2 ipykernel==6.17.1 ipython==7.34.0 jinja2==3.1.6 jupyter-client==7.4.9 keras==3.13.2
    keras-hub==0.26.0 libclang==18.1.1 llvmlite==0.44.0 matplotlib==3.10.0 numba==0.61.2
    numpy==2.1.3 optax==0.2.8 pandas==2.2.3 pillow==11.3.0 pip psutil==5.9.5 requests==2.32.4
    rich==13.9.4 scikit-learn==1.6.1 scipy==1.16.3 tensorflow-datasets==4.9.10
    tensorflow-metadata==1.21.0 traitlets==5.7.1
"""
AUGUST = """
    absl-py==1.4.0 fsspec==2025.3.0 gcsfs==2025.3.0 jax==0.7.2 jax-cuda12-plugin==0.7.2
    jaxlib==0.7.2 protobuf==5.29.6 pyarrow==18.1.0 tensorflow==2.20.0 tensorflow-text==2.20.1
    tokenizers==0.22.2 transformers==5.15.0
"""
OCTOBER = """
    absl-py==2.0.0 fsspec==2025.12.0 gcsfs==2025.12.0 huggingface-hub==1.33.0 jax==0.11.1
    jaxlib==0.11.1 orbax-checkpoint==0.12.8 protobuf==6.33.6 pyarrow==23.0.1 tensorflow==2.21.0
    tensorflow-text==2.21.1 tokenizers==0.23.3 transformers==5.21.0
"""
IMAGES = {
    "august": Image("2026-08-20", has_gpu=True, pins=SHARED + AUGUST),
    "october": Image("2026-10-31", has_gpu=False, pins=SHARED + OCTOBER),
}
NVIDIA = """
    cublas==12.8.4.1 cuda_cupti==12.8.90 cuda_nvcc==12.5.82 cuda_nvrtc==12.8.93
    cuda_runtime==12.8.90 cudnn==9.10.2.21 cufft==11.3.3.83 cusolver==11.7.3.90 cusparse==12.5.8.93
    nccl==2.27.5 nvjitlink==12.8.93 nvshmem==3.4.5
"""

START = """
import google.colab, matplotlib.pyplot, numpy, pandas
%matplotlib inline
%colors nocolor
"""
# Run in the notebooks' kernel once they have finished.
CHECKS = """
import importlib.metadata, numpy, flax.linen, numba, tensorflow, transformers
from transformers import AutoTokenizer
from kcode.tasks.causal_lm.builder import HumanEval
from kcode.tasks.mbpp.builder import Mbpp

versions = {one.name: one.version for one in importlib.metadata.distributions()}
assert numpy.__version__ == versions["numpy"], "NumPy was replaced under the kernel"
for name in "jax-cuda12-plugin", "jax-cuda12-pjrt":
    assert versions.get(name, versions["jaxlib"]) == versions["jaxlib"], f"{name} is stranded"
"""


def build(image: Image, folder: Path, python: str) -> None:
    subprocess.run(["uv", "venv", "-q", "--python", python, folder], check=True)
    install = ["uv", "pip", "install", "-q", "--python", folder, "--exclude-newer", image.date]
    subprocess.run([*install, *image.pins.split()], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "google/colab").mkdir()
    (site / "google/colab/__init__.py").write_text("output = None  # JAX imports it.\n")
    if image.has_gpu:
        (folder / "bin/nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla T4 (UUID: GPU-0)'\n")
        (folder / "bin/nvidia-smi").chmod(0o755)
        for library, version in (pin.split("==") for pin in NVIDIA.split()):
            name = f"nvidia_{library}_cu12"
            (record := site / f"{name}-{version}.dist-info").mkdir()
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            (record / "METADATA").write_text(metadata)
            (record / "RECORD").write_text(f"{record.name}/METADATA,,\n{record.name}/RECORD,,\n")


def versions(folder: Path) -> dict[str, str]:
    listing = subprocess.check_output(["uv", "pip", "list", "-qp", folder, "--format=json"])
    return {package["name"]: package["version"] for package in json.loads(listing)}


class Runtime:
    """A kernel, which is started again if it ends itself, as Colab's is."""

    def __init__(self, folder: Path, imports: list[str], verbose: bool) -> None:
        self.folder, self.verbose, self.restarts = folder, verbose, 0
        self.start()
        for module in imports:
            self.run(f"import {module}")

    def start(self) -> None:
        (content := self.folder / "content").mkdir(exist_ok=True)
        environment = os.environ | {
            "PATH": f"{self.folder}/bin:{os.environ['PATH']}",
            "HF_HUB_OFFLINE": "1",
            "XDG_CACHE_HOME": str(self.folder / "cache"),
        }
        environment.pop("PYTHONPATH", None)
        self.manager = KernelManager()
        self.manager.kernel_spec.argv[0] = str(self.folder / "bin/python")
        self.manager.start_kernel(cwd=content, env=environment)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)
        self.run(START)

    def stop(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def run(self, cell: str) -> list[dict]:
        """The cell's outputs. Raises with them if it fails."""
        messages: list[dict] = []
        reply = self.client.execute_interactive(cell, output_hook=messages.append, timeout=1800)
        outputs = [message["content"] for message in messages]
        text = "".join(one.get("text") or "\n".join(one.get("traceback", ())) for one in outputs)
        if reply["content"]["status"] != "ok":
            raise RuntimeError(f"This cell failed:\n{cell}\n\n{text}")
        print(text if self.verbose else "", end="", flush=True)
        return outputs

    def run_notebook(self, path: Path, source: str) -> None:
        for cell in json.loads(path.read_text())["cells"]:
            if cell["cell_type"] != "code":
                continue
            code = "".join(cell["source"])
            if "parameters" in cell["metadata"].get("tags", ()):
                code += f"\nSOURCE, PRESET = {source!r}, 'tiny'"
            try:
                outputs = self.run(code)
            except RuntimeError as error:
                if self.restarts or "the kernel is restarting" not in str(error):
                    raise
                self.manager.provisioner.process.wait(60)
                self.stop()
                self.start()
                self.restarts += 1
                return self.run_notebook(path, source)
        if not any("image/png" in output.get("data", ()) for output in outputs):
            raise RuntimeError(f"{path.name} did not end in a picture.")
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipes", nargs="*", default=RECIPES, metavar="RECIPE")
    parser.add_argument("--image", choices=IMAGES, default="august")
    parser.add_argument("--python", default="3.13", help="a version, or an interpreter's path")
    parser.add_argument("--source", type=Path, default=ROOT, help="the clone of kcode to try")
    parser.add_argument(
        "--import", dest="imports", action="append", default=[], help="a module to import first"
    )
    parser.add_argument("--verbose", action="store_true", help="shows what the cells print")
    options = parser.parse_args()
    source = options.source.resolve()
    with tempfile.TemporaryDirectory() as name:
        build(IMAGES[options.image], folder := Path(name, "colab"), options.python)
        before, runtime = versions(folder), Runtime(folder, options.imports, options.verbose)
        try:
            for recipe in options.recipes:
                start = time.monotonic()
                runtime.run_notebook(source / f"recipes/notebooks/{recipe}.ipynb", str(source))
                print(f"{recipe}: ran in {time.monotonic() - start:.0f} s", flush=True)
            runtime.run(CHECKS)
            print("Both data builders and transformers import, and no plugin is stranded.")
        except RuntimeError as error:
            sys.exit(str(error))
        finally:
            runtime.stop()
            after = versions(folder)
            print(f"Restarts: {runtime.restarts}. Packages added: {len(after.keys() - before)}.")
            for package, version in before.items():
                if after.get(package) != version:
                    print(f"Replaced: {package} {version} by {after.get(package)}")


if __name__ == "__main__":
    main()
