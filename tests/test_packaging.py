import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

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
