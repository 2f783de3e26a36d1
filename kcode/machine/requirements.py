"""kcode's declared requirements, and the packages that are installed or already imported."""

import importlib.metadata
import inspect
import sys
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def installed_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def declared(extras: Iterable[str] = ()) -> list[Requirement]:
    """What kcode requires here, with these extras. Nothing, for a clone that is not installed."""
    lines = importlib.metadata.requires("kcode") if installed_version("kcode") else None
    found = []
    for requirement in map(Requirement, lines or ()):
        marker, requirement.marker = requirement.marker, None
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ["", *extras]):
            found.append(requirement)
    return found


def is_met(requirement: Requirement) -> bool:
    version = installed_version(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def imported_versions() -> dict[str, str]:
    """The version of each package that this process has imported a module of.

    It goes by files, since packages share top-level names: `google.colab` is not protobuf.
    """
    # Not getattr, which makes a lazy module load.
    modules = list(sys.modules.values())
    files = {str(inspect.getattr_static(module, "__file__", "")) for module in modules}
    versions: dict[str, str] = {}
    for package in importlib.metadata.distributions():
        root, lines = package.locate_file(""), (package.read_text("RECORD") or "").splitlines()
        if any(f"{root}/{line.partition(',')[0]}" in files for line in lines):
            versions.setdefault(canonicalize_name(package.name), package.version)
    return versions
