"""`kcode doctor`: what this machine offers, and the fix for whatever it lacks."""

import contextlib
import dataclasses
import importlib
import os
import platform
import sys
from collections.abc import Iterator
from typing import NamedTuple

from kcode.config.command import Call, Result, Verb
from kcode.config.settings import Settings, setting
from kcode.errors import InputError
from kcode.execution.languages import LANGUAGES
from kcode.execution.program import Program
from kcode.execution.runners import Runners
from kcode.execution.sandbox import Sandbox, probe
from kcode.execution.settings import SandboxSettings
from kcode.execution.toolchains import Toolchains
from kcode.machine import accelerators
from kcode.machine.requirements import declared, installed_version, is_met

# Each with the modules that must import. TFDS itself is lazy, and imports even where it is broken.
_LIBRARIES = {
    "jax": ["jax"],
    "jaxlib": ["jaxlib"],
    "keras": ["keras"],
    "numpy": ["numpy"],
    "optax": ["optax"],
    "orbax-checkpoint": ["orbax.checkpoint"],
    "tensorflow-datasets": ["kcode.data.named", "array_record.python.array_record_data_source"],
    "tokenizers": ["tokenizers"],
    "huggingface-hub": ["huggingface_hub.file_download"],
    "safetensors": ["safetensors"],
    "gcsfs": ["gcsfs"],
}
_REINSTALL = "run `pip install -e .` in kcode's folder"


class DoctorSettings(Settings):
    """General."""

    python: str | None = setting(None, "The interpreter, or virtual environment, to check.")
    json: bool = setting(False, "Prints the result as one JSON object.")


class Finding(NamedTuple):
    group: str
    name: str
    found: str
    fix: str = ""  # Empty when all is well.


def doctor(call: Call) -> Result:
    """Exits with 1 if anything needs a fix."""
    findings = [
        *_devices(),
        *_libraries(),
        *_sandbox(SandboxSettings(call.given.get("python"), allow_unconfined=True)),
    ]
    lines, group = [], None
    for finding in findings:
        if finding.group != group:
            lines.append((group := finding.group).capitalize())
        lines.append(f"  {'FIX' if finding.fix else 'ok':5}{finding.name:20} {finding.found}")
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
    kind, found, fix = devices[0].platform, f"{len(devices)} × {devices[0].device_kind}", ""
    if kind == "cpu" and ((is_gpu := accelerators.has_gpu()) or accelerators.has_tpu()):
        unused = "GPU" if is_gpu else "TPU"
        if jax.config.values["jax_platforms"] == "cpu":
            found += f", as JAX_PLATFORMS leaves out the {unused}"
        elif is_gpu and os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            found += ", as CUDA_VISIBLE_DEVICES hides the GPU"
        else:
            fix = f"there is a {unused} that JAX does not use; {_install_jax()}"
    yield Finding("devices", kind, found, fix)


def _install_jax() -> str:
    return f"run `pip install '{accelerators.jax_requirement()}'`"


def _libraries() -> Iterator[Finding]:
    """The main libraries, and any other that is missing or at a version that kcode cannot use."""
    yield Finding("libraries", "python", platform.python_version())
    unmet = {one.name: one for one in declared() if not is_met(one)}
    for name in _LIBRARIES | unmet:
        version = installed_version(name)
        if name in unmet:
            fix = f"run `pip install '{unmet[name]}'`"
        else:
            fix = _import_failure(_LIBRARIES[name]) if version else _REINSTALL
        yield Finding("libraries", name, version or "missing", fix)
    if (keras := sys.modules.get("keras")) and (backend := keras.backend.backend()) != "jax":
        fix = "set KERAS_BACKEND=jax, or import kcode, before Keras is first imported"
        yield Finding("libraries", "keras backend", backend, fix)
    if plugin := accelerators.cuda_plugin():
        extra, version = plugin
        is_stranded = version != installed_version("jaxlib")
        fix = f"JAX ignores it at another version than jaxlib's; {_install_jax()}"
        yield Finding("libraries", f"jax-{extra}-plugin", version, fix if is_stranded else "")


def _import_failure(modules: list[str]) -> str:
    """Why one of these does not import, or nothing."""
    try:
        for module in modules:
            importlib.import_module(module)
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        return f"it does not import ({type(error).__name__}: {reason}); {_REINSTALL}"
    return ""


def _sandbox(settings: SandboxSettings) -> Iterator[Finding]:
    for guard in probe(settings).guards:
        how = " and ".join(guard.mechanisms) or "not confined"
        yield Finding("sandbox", guard.name, how, "" if guard.holds else guard.fix)
    python = settings.python or sys.executable
    yield Finding("toolchains", "python", python, _trial(settings))
    yield _java(settings)
    yield from (_optional(settings, language) for language in ("javascript", "cpp"))


def _java(settings: SandboxSettings) -> Finding:
    """Opening the toolchain compiles and runs a small program."""
    try:
        with Toolchains(settings, ["java"]) as toolchains:
            found = f"JDK {toolchains.javac.version} in {toolchains.javac.home}"
    except InputError as error:
        return Finding(
            "toolchains", "java", "not usable; translate and Java tasks need it", str(error)
        )
    return Finding("toolchains", "java", found)


def _optional(settings: SandboxSettings, language: str) -> Finding:
    """No recipe needs it for its own data, so a machine without it is in order."""
    try:
        with contextlib.closing(Runners(dataclasses.replace(settings, workers=1))) as runners:
            found = runners.runner(language).found
    except InputError as error:
        found = f"not usable, and needed only for {LANGUAGES[language].title} tasks. {error}"
    return Finding("toolchains", language, found)


def _trial(settings: SandboxSettings) -> str:
    """Why a small program of kcode's own does not pass, or nothing."""
    program = Program("import json", tests=("assert json.loads('1')",))
    try:
        with Sandbox(dataclasses.replace(settings, workers=1)) as sandbox:
            return sandbox.run([program])[0].detail
    except InputError as error:
        return str(error)


DOCTOR = Verb(
    "Check the devices, the libraries, the sandbox and the toolchains.",
    DoctorSettings,
    f"{__name__}:doctor",
)
