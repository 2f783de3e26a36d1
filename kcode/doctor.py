"""`kcode doctor`: what this machine offers, and the fix for whatever it lacks."""

import dataclasses
import importlib.metadata
import os
import platform
import shutil
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kcode.command import Result, Verb
from kcode.errors import InputError
from kcode.execution.program import Program
from kcode.execution.sandbox import Sandbox, probe
from kcode.execution.settings import SandboxSettings
from kcode.execution.toolchains import Toolchains
from kcode.settings import Settings, setting

_LIBRARIES = (
    *("jax", "jaxlib", "keras", "numpy", "optax", "orbax-checkpoint"),
    *("tensorflow-datasets", "tokenizers", "huggingface-hub", "safetensors", "gcsfs"),
)
_REINSTALL = "run `pip install -e .` in kcode's folder"


@dataclasses.dataclass(frozen=True)
class DoctorSettings(Settings):
    """General."""

    python: str | None = setting(None, "The interpreter, or virtual environment, to check.")
    json: bool = setting(False, "Prints the result as one JSON object.")


class Finding(NamedTuple):
    group: str
    name: str
    found: str
    fix: str = ""  # Empty when all is well.


def doctor(given: Mapping[str, Any]) -> Result:
    """Exits with 1 if anything needs a fix."""
    findings = [
        *_devices(),
        *_libraries(),
        *_sandbox(SandboxSettings(given.get("python"), allow_unconfined=True)),
    ]
    lines, group = [], None
    for finding in findings:
        if finding.group != group:
            lines.append((group := finding.group).capitalize())
        lines.append(f"  {'FIX' if finding.fix else 'ok':5}{finding.name:21}{finding.found}")
        lines += [f"{'':7}{finding.fix}"] if finding.fix else []
    healthy = not any(finding.fix for finding in findings)
    values = {"ok": healthy, "findings": [finding._asdict() for finding in findings]}
    return Result(values, "\n".join(lines), exit_status=0 if healthy else 1)


def _devices() -> Iterator[Finding]:
    try:
        import jax

        devices = jax.devices()
    except Exception as error:  # A broken installation fails in any number of ways.
        yield Finding("devices", "JAX", f"{type(error).__name__}: {error}", _REINSTALL)
        return
    fix = ""
    if devices[0].platform == "cpu" and shutil.which("nvidia-smi"):
        fix = "there is an NVIDIA driver that JAX does not use; run `pip install -e '.[cuda]'`"
    elif devices[0].platform == "cpu" and any(name.startswith("TPU_") for name in os.environ):
        fix = "there is a TPU that JAX does not use; run `pip install -r requirements-tpu.txt`"
    yield Finding("devices", devices[0].platform, f"{len(devices)} × {devices[0].device_kind}", fix)


def _libraries() -> Iterator[Finding]:
    yield Finding("libraries", "python", platform.python_version())
    for name in _LIBRARIES:
        try:
            yield Finding("libraries", name, importlib.metadata.version(name))
        except importlib.metadata.PackageNotFoundError:
            yield Finding("libraries", name, "missing", _REINSTALL)


def _sandbox(settings: SandboxSettings) -> Iterator[Finding]:
    for guard in probe(settings).guards:
        how = " and ".join(guard.mechanisms) or "not confined"
        yield Finding("sandbox", guard.name, how, "" if guard.holds else guard.fix)
    python = settings.python or sys.executable
    yield Finding("toolchains", "python", python, _trial(settings))
    yield _java(settings)


def _java(settings: SandboxSettings) -> Finding:
    """Opening the toolchain compiles and runs a small program."""
    try:
        with Toolchains(settings, ["java"]) as toolchains:
            found = f"JDK {toolchains.javac.version} in {toolchains.javac.home}"
    except InputError as error:
        return Finding("toolchains", "java", "not usable; only translate needs it", str(error))
    return Finding("toolchains", "java", found)


def _trial(settings: SandboxSettings) -> str:
    """Why a small program of kcode's own does not pass, or nothing."""
    program = Program("import json", tests=("assert json.loads('1')",))
    try:
        with Sandbox(dataclasses.replace(settings, workers=1)) as sandbox:
            return sandbox.run([program])[0].detail
    except InputError as error:
        return str(error)


DOCTOR = Verb(
    "Check the devices, the libraries, the sandbox and the JDK.",
    DoctorSettings,
    f"{__name__}:doctor",
)
