"""Sandboxes and toolchains, also on machines that a wrapper around the worker takes things from."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from kcode.errors import InputError
from kcode.execution import toolchains as toolchains_module
from kcode.execution import workers
from kcode.execution.javac import Javac
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings

NOBODY = 65534

# For each mechanism, the system calls to break (on x86-64, on arm64) and the error they then give.
BREAKS = {
    "Landlock": ([444, 445, 446], [444, 445, 446], 38),
    "namespaces": ([272], [97], 1),
    "mounts": ([165], [40], 13),  # As under Ubuntu's AppArmor, where `unshare` itself succeeds.
}

WRAPPER = """#!{launcher} -S
import ctypes, os, struct, sys

def step(code, value, true=0, false=0):
    return struct.pack("HBBI", code, true, false, value)

code = step(0x20, 0)
for number, error in {broken}:
    code += step(0x15, number, 0, 1) + step(6, 0x50000 | error)
if {no_seccomp}:  # prctl(PR_SET_SECCOMP) gives EINVAL, as in a kernel built without it.
    code += step(0x15, 157 if os.uname().machine == "x86_64" else 167, 0, 3)
    code += step(0x20, 16) + step(0x15, 22, 0, 1) + step(6, 0x50000 | 22)
code = ctypes.create_string_buffer(code + step(6, 0x7FFF0000))
program = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_long
assert prctl(38, word(1), word(0), word(0), word(0)) == 0 == prctl(22, word(2), program)
if {user} is not None:
    os.setgroups([])
    os.setgid({user})
    os.setuid({user})
os.execv({python!r}, [{python!r}, *sys.argv[1:]])
"""


@functools.cache
def python_for_nobody():
    """An interpreter that an ordinary user can start: root's own is often under /root."""
    for python in (sys.executable, "/usr/bin/python3"):
        with contextlib.suppress(OSError):
            command = [python, "-c", "import ctypes"]
            if subprocess.run(command, user=NOBODY, capture_output=True, cwd="/").returncode == 0:
                return python
    return None


@pytest.fixture(scope="session")
def public_folder():
    """Open to every user, so that only the sandbox stands between a program and what it holds."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def machine(public_folder):
    """`with machine("Landlock", as_user=True) as python:` gives a `--python` without Landlock."""
    package = shutil.copytree(workers._WORKER_PACKAGE, public_folder / "worker")
    for path in [package, *package.iterdir()]:
        path.chmod(0o755)

    @contextlib.contextmanager
    def make(*without, as_user=False, python=sys.executable):
        if sys.platform != "linux":
            pytest.skip("needs Linux")
        if as_user and (os.geteuid() != 0 or not python_for_nobody()):
            pytest.skip("needs root, and a Python that the user nobody can run")
        column = int(os.uname().machine != "x86_64")
        entries = [BREAKS[name] for name in without if name != "seccomp"]
        wrapper = Path(tempfile.mkdtemp(dir=public_folder), "python")
        wrapper.write_text(
            WRAPPER.format(
                launcher=sys.executable,
                broken=[(number, entry[2]) for entry in entries for number in entry[column]],
                no_seccomp="seccomp" in without,
                user=NOBODY if as_user else None,
                python=python_for_nobody() if as_user else python,
            )
        )
        wrapper.chmod(0o755)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(workers, "_WORKER_PACKAGE", package)
            yield str(wrapper)

    return make


@pytest.fixture(scope="session")
def confined():
    """Opens a sandbox, and skips the test where this machine refuses."""

    @contextlib.contextmanager
    def open_sandbox(**settings):
        with contextlib.ExitStack() as stack:
            try:
                sandbox = stack.enter_context(Sandbox(SandboxSettings(**settings)))
            except InputError as error:
                if "--allow-unconfined" not in str(error):
                    raise
                pytest.skip(str(error))
            yield sandbox

    return open_sandbox


@pytest.fixture(scope="module")
def sandbox():
    """For programs that would do no harm unconfined, so that their tests run on any machine."""
    with Sandbox(SandboxSettings(workers=2, allow_unconfined=True)) as opened:
        yield opened


@pytest.fixture(scope="session")
def jdk():
    """The folder that holds `java` and `javac`. Skips the test where there is none."""
    home = os.environ.get("JAVA_HOME")
    if not (javac := shutil.which("javac", path=f"{home}/bin" if home else None)):
        pytest.skip("needs a JDK, 11 or later, on PATH or in JAVA_HOME")
    return Path(javac).resolve().parent


@pytest.fixture(scope="session")
def java_toolchains(jdk):
    """Opens `Toolchains` for Java. All share one compiler, which takes seconds to start."""
    compiler = Javac(1)
    close, compiler.close = compiler.close, lambda: None

    @contextlib.contextmanager
    def open_toolchains(**settings):
        toolchains = toolchains_module.Toolchains(SandboxSettings(workers=1, **settings), ["java"])
        with contextlib.ExitStack() as stack:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(toolchains_module, "Javac", lambda workers: compiler)
                stack.enter_context(toolchains)
            yield toolchains

    yield open_toolchains
    close()


@pytest.fixture(scope="module")
def java(java_toolchains):
    """For programs that would do no harm unconfined."""
    with java_toolchains(allow_unconfined=True) as toolchains:
        yield toolchains
