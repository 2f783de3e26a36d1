"""Installs the last commit as users would, and runs it outside the checkout.

    python benchmarks/installed.py [wheel git]

Each source gets a new environment with the `opencl` extra alone. There every recipe runs at `tiny`
with the hub switched off and no model cached, and then `mbpp` at `quick`, which may download.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RECIPES = sorted(path.stem for path in (ROOT / "recipes").glob("*.py"))


def install(source: str, folder: Path) -> Path:
    """Gives the `kcode` program."""
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    pip, where = folder / "venv/bin/pip", f"git+file://localhost{ROOT}"
    if source == "wheel":
        subprocess.run([pip, "wheel", "-q", "--no-deps", "-w", folder, where], check=True)
        where = next(folder.glob("*.whl")).as_uri()
    subprocess.run([pip, "install", "-q", f"kcode[opencl] @ {where}"], check=True)
    return folder / "venv/bin/kcode"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", nargs="*", default=["wheel", "git"], metavar="wheel|git")
    parser.add_argument("--keep", type=Path, help="a folder to copy the runs' reports to")
    options = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)
    for source in options.sources:
        with tempfile.TemporaryDirectory() as folder:
            program = install(source, Path(folder))
            for recipe, preset in [*((recipe, "tiny") for recipe in RECIPES), ("mbpp", "quick")]:
                offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": f"{folder}/hub"}
                flags = [f"--preset={preset}", f"--output-dir={recipe}-{preset}", "--json"]
                start, environment = (
                    time.monotonic(),
                    os.environ | (offline if preset == "tiny" else {}),
                )
                output = subprocess.check_output(
                    [program, recipe, *flags], cwd=folder, env=environment
                )
                results, seconds = json.loads(output), time.monotonic() - start
                if options.keep:
                    report = Path(folder, f"{recipe}-{preset}", "report.html")
                    shutil.copy(report, options.keep / f"{source}-{recipe}-{preset}.html")
                print(
                    f"{source}: {recipe} at {preset}: {results['steps']} steps in {seconds:.0f} s, "
                    f"to a validation loss of {results['validation_loss']:.4f}",
                    flush=True,
                )
                if recipe == "mbpp":
                    assert results["validation_loss"] < 0.7 * results["before"]["validation_loss"]


if __name__ == "__main__":
    main()
