import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package_and_runs_elsewhere(tmp_path):
    pytest.importorskip("hatchling")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(tmp_path)

    def listed(root):
        paths = (path for path in (root / "kcode").rglob("*") if "__pycache__" not in path.parts)
        return {path.relative_to(root) for path in paths if path.is_file()}

    assert listed(tmp_path) == listed(ROOT)
    script = "import kcode.cli.catalog as c; print(c.__file__, *c.recipes())"
    file, *recipes = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).split()
    assert Path(file).is_relative_to(tmp_path)
    assert recipes == sorted(path.stem for path in (ROOT / "recipes").glob("*.py"))


@pytest.mark.parametrize(
    ("name", "version", "is_allowed"),
    [
        # Colab's. Replacing one breaks transformers, the CUDA plugin or the running kernel.
        ("huggingface-hub", "1.28.0", True),
        ("tokenizers", "0.22.2", True),
        ("jax", "0.7.2", True),
        ("numpy", "2.1.3", True),
        ("protobuf", "5.29.6", False),  # Colab's too, but TFDS's builders do not import with it.
        ("orbax-checkpoint", "0.13.0", False),
    ],
)
def test_the_versions_that_kcode_takes(name, version, is_allowed):
    lines = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (requirement,) = (one for one in map(Requirement, lines) if one.name == name)
    assert (version in requirement.specifier) == is_allowed
