"""The set-up that every recipe's notebook shares."""

import importlib
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from kcode.errors import KcodeError
from kcode.machine.accelerators import jax_requirement
from kcode.machine.requirements import declared, imported_versions, installed_version, is_met

DRIVE = Path("/content/drive")


def set_up(name: str, extras: Iterable[str] = (), on_drive: bool = False) -> Path:
    """Installs whatever kcode and these extras lack, and returns a folder for the run `name`."""
    if replaced := install(list(extras)):
        from IPython import get_ipython

        get_ipython().kernel.do_shutdown(restart=True)
        raise KcodeError(
            f"kcode needed another version of {', '.join(replaced)}, which this kernel had "
            "already imported, so the kernel is restarting. Run the notebook again from the top."
        )
    if not on_drive:
        return Path("runs", name)
    from google.colab import drive

    drive.mount(str(DRIVE))
    return DRIVE / "MyDrive/kcode-runs" / name


def install(extras: list[str]) -> list[str]:
    """Installs what is lacking, and returns the imported packages that it had to replace.

    A package that is replaced under a running kernel is left half old and half new. So pip is told
    to keep those that are imported, and may choose freely only if that cannot be done.
    """
    requirements = declared(extras)
    if not (unmet := {canonicalize_name(one.name) for one in requirements if not is_met(one)}):
        return []
    print(f"Installing {', '.join(sorted(unmet))}.", flush=True)
    # Not `kcode[extras]`, which would let pip look for a package of that name in its index.
    wanted = [*map(str, requirements), jax_requirement()]
    imported = imported_versions()
    result = _pip_install(wanted, {name: imported[name] for name in imported.keys() - unmet})
    if result.returncode:
        result = _pip_install(wanted, {})
    print(result.stdout, end="")
    if result.returncode:
        raise KcodeError("pip could not install kcode's requirements. Its reason is above.")
    importlib.invalidate_caches()
    return sorted(name for name, version in imported.items() if installed_version(name) != version)


def _pip_install(wanted: list[str], kept: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text("".join(f"{name}=={kept[name]}\n" for name in sorted(kept)))
        command = [sys.executable, "-m", "pip", "install", "-q", "-c", str(constraints), *wanted]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
