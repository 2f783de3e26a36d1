"""Where a repository's packages are imported from, and where other copies of them are installed."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import os
import site
import sys
from collections.abc import Collection, Iterator

_SOURCE_FOLDERS = ("src", "lib")
_VENDORS = ("_vendor", "_vendored", "vendor", "vendored", "extern")


def import_roots(root: str, paths: Collection[str]) -> list[str]:
    """The folders for `sys.path`, from `root`: itself, `src`, and those that were installed."""
    roots = [""] + [
        name for name in _SOURCE_FOLDERS if name in paths and f"{name}/__init__.py" not in paths
    ]
    linked = (os.path.relpath(os.path.realpath(entry), root) for entry in sys.path)
    roots += [folder for folder in linked if folder in paths]
    for package in (os.path.dirname(path) for path in paths if path.endswith("/__init__.py")):
        folder, name = os.path.split(package)
        is_top = os.path.join(folder, "__init__.py") not in paths and name.isidentifier()
        if is_top and folder not in roots and _is_installed(name, os.path.join(root, package)):
            roots.append(folder)
    return list(dict.fromkeys(roots))


def installed_copies(roots: Collection[str], paths: Collection[str]) -> Iterator[str]:
    """Those of the packages and modules under `roots`, which would give a reference away."""
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    for prefix in sys.base_prefix, "/usr", "/usr/local":
        folders.update(glob.glob(f"{glob.escape(prefix)}/lib*/python3*/*-packages"))
    for folder, vendor in [(folder, vendor) for folder in folders for vendor in _VENDORS]:
        folders.update(glob.glob(f"{glob.escape(folder)}/*/{vendor}"))
    for unit in {unit for root in roots for unit in _units(root, paths)}:
        parent, name = os.path.split(unit)
        for folder in folders:
            if os.path.exists(copy := os.path.join(folder, unit)):
                yield os.path.realpath(copy)
                stem = os.path.join(folder, parent, "__pycache__", name.removesuffix(".py"))
                yield from map(os.path.realpath, glob.glob(f"{glob.escape(stem)}.*.pyc"))


def _units(root: str, paths: Collection[str]) -> Iterator[str]:
    """The outermost regular package of each module, or else the module."""
    for path in paths:
        if path.endswith(".py") and path.startswith(start := os.path.join(root, "")):
            parts = path[len(start) :].split("/")
            above = ("/".join(parts[:count]) for count in range(1, len(parts)))
            packages = (one for one in above if f"{start}{one}/__init__.py" in paths)
            yield next(packages, path[len(start) :])


def _is_installed(name: str, package: str) -> bool:
    """Whether the interpreter has that very folder under the name, or a copy of its first file."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            own = os.path.join(package, "__init__.py")
            with open(spec.origin, "rb") as found, open(own, "rb") as file:
                return os.path.samefile(spec.origin, own) or found.read() == file.read() != b""
    return False
