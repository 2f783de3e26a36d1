"""Everything that binds a program: resource limits, and each mechanism that this machine has."""

from __future__ import annotations

import contextlib
import math
import os
import resource
import signal
import site
import struct
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from . import libc, limits, scratch
from .landlock import Landlock
from .namespaces import Namespaces
from .seccomp import Seccomp

_SYSTEM_PATHS = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/nix/store"),
    *("/etc/ld.so.cache", "/etc/mime.types", "/usr/share/zoneinfo"),
    *("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"),
)
_TASK_FOLDERS = ("kcode/data", "human_eval/data")

if sys.platform == "linux":
    _END_WITH_PARENT = libc.prepared("prctl", libc.PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    _GAIN_NO_PRIVILEGES = libc.prepared("prctl", libc.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _DROP_CAPABILITIES = libc.prepared("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))


class Mechanism(Protocol):
    """Prepared once in the worker."""

    def enter(self) -> None:
        """Binds the calling process."""


class Allowance(NamedTuple):
    """What a toolchain is allowed beyond a Python program. By default, nothing."""

    programs: Sequence[str] = ()
    """Files that it may execute. With any, it may start processes, which are bound as it is."""
    launched: Sequence[str] = ()
    """Files that it may turn into, once. With any, those in its scratch folder are among them."""
    devices: Sequence[str] = ()
    """Device files that it may write and control."""
    threads: int = 0
    unconfined: bool = False
    """No mechanism is used, and the resource limits alone bind it."""
    has_view: bool = False
    """It may write in `Jail.view`, which is not emptied after it."""


_NOTHING_MORE = Allowance()


class Jail:
    """`mechanisms` are those that work here, and `absent` says why each other one does not."""

    def __init__(
        self,
        folder: str,
        seconds: float,
        memory_mb: int,
        runtime_paths: Sequence[str] = (),
        runtime_mb: int = 0,
        allowance: Allowance = _NOTHING_MORE,
        hidden_paths: Sequence[str] = (),
    ) -> None:
        """A runtime other than Python needs paths to read, and address space of its own."""
        self.address_space_mb = memory_mb + runtime_mb
        self.usual = seconds, memory_mb
        self.allowance, self.threads = allowance, limits.THREADS + allowance.threads
        self.folder, self.seconds, self.memory_mb = folder, seconds, memory_mb
        self.scratch, root = os.path.join(folder, "scratch"), os.path.join(folder, "root")
        self.view = os.path.join(folder, "view")
        writable = [self.scratch, *[self.view] * allowance.has_view]
        for path in [*writable, root]:
            os.mkdir(path)
        self.is_overfull: Callable[[], bool] = lambda: scratch.is_overfull(self.scratch)
        self.mechanisms: dict[str, Mechanism] = {}
        self.absent: dict[str, str] = {}
        self.parent = os.getpid()  # Of the processes that enter. A forker puts itself here.
        programs, launched, devices = allowance.programs, allowance.launched, allowance.devices
        readable = readable_paths([*runtime_paths, *programs, *launched, *devices])
        executable = [*programs, *launched, *[self.scratch] * bool(launched)]
        # In the order of entering: the filter comes last, as it forbids entering the others.
        hidden = sorted({*_task_folders(), *hidden_paths})
        self._add("namespaces", lambda: Namespaces(readable, hidden, writable, root))
        self._add("Landlock", lambda: Landlock(readable, hidden, writable, executable, devices))
        self._add("seccomp", lambda: Seccomp(bool(programs), bool(devices), bool(launched)))
        self.count_memory_from_now()

    def count_memory_from_now(self, pid: int | str = "self") -> None:
        """The limit on memory is beyond what that process holds."""
        self._held = _held(bool(self.allowance.devices), pid)
        self._set_limits()

    def allow(self, seconds: float, memory_mb: int) -> None:
        """Sets the limits of the processes that enter from now on."""
        if (seconds, memory_mb) != (self.seconds, self.memory_mb):
            self.address_space_mb += memory_mb - self.memory_mb
            self.seconds, self.memory_mb = seconds, memory_mb
            self._set_limits()

    def enter(self) -> None:
        """Binds a process just forked from `parent`."""
        self._follow_parent()
        self._confine_files()
        self._bind(self.limits)

    def enter_to_fork(self) -> None:
        """As `enter`, but it may fork. Its limits are soft, as those of a fork may be higher."""
        self._follow_parent()
        self._confine_files()
        for kind, value in self.limits.items():
            if kind not in (resource.RLIMIT_CPU, resource.RLIMIT_NPROC):
                resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))
        if "seccomp" in self.mechanisms:
            Seccomp(forks=True).enter()
        self.parent = os.getpid()

    def enter_as_fork(self, limits: Mapping[int, int]) -> None:
        """Binds a fork of a process that did `enter_to_fork`, as `enter` would have."""
        self._follow_parent()
        self._bind(limits)

    def launch(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        """Turns a process that has entered into another program, which is bound as it was."""
        if isinstance(seccomp := self.mechanisms.get("seccomp"), Seccomp):
            seccomp.launch(command, environment)
        else:
            os.execve(command[0], list(command), environment)

    def close(self) -> None:
        """Must precede the removal of the folder."""
        if isinstance(namespaces := self.mechanisms.get("namespaces"), Namespaces):
            namespaces.close()

    def _follow_parent(self) -> None:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            _END_WITH_PARENT()
            if os.getppid() != self.parent:
                os._exit(1)

    def _confine_files(self) -> None:
        if self.mechanisms:
            _GAIN_NO_PRIVILEGES()
        for name, mechanism in self.mechanisms.items():
            if name != "seccomp":
                mechanism.enter()
        os.chdir(self.scratch)
        if sys.platform == "linux":
            _DROP_CAPABILITIES()

    def _bind(self, limits: Mapping[int, int]) -> None:
        for kind, value in limits.items():
            resource.setrlimit(kind, (value, value))
        if "seccomp" in self.mechanisms:
            self.mechanisms["seccomp"].enter()

    def _set_limits(self) -> None:
        kind, held = self._held
        self.limits = _resource_limits(self.seconds, kind, held + (self.address_space_mb << 20))

    def _add(self, name: str, prepare: Callable[[], Mechanism]) -> None:
        if self.allowance.unconfined:
            self.absent[name] = "not used"
        elif reason := _rehearse(prepare) if sys.platform == "linux" else "needs Linux":
            self.absent[name] = reason
        else:
            self.mechanisms[name] = prepare()


def readable_paths(others: Sequence[str] = ()) -> list[str]:
    """Libraries only. A folder that a .pth file adds is left out, being usually the user's own."""
    paths = {*_SYSTEM_PATHS, *site.getsitepackages(), os.path.join(sys.base_prefix, "lib")}
    paths |= {sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED") or os.devnull}
    paths.update(others)
    if site.ENABLE_USER_SITE:
        paths.add(site.getusersitepackages())
    paths = {form(path) for path in paths for form in (os.path.abspath, os.path.realpath)}
    paths = {path for path in paths if os.path.exists(path)}
    return sorted(path for path in paths if not any(path.startswith(p + "/") for p in paths))


def _task_folders() -> list[str]:
    """Those of installed packages that hold tests and solutions, with no link in their paths."""
    kcode = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    sites = {*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(kcode)}
    sites.update(site.getsitepackages([sys.base_prefix]))
    paths = {os.path.join(folder, name) for folder in sites for name in _TASK_FOLDERS}
    return sorted({os.path.realpath(path) for path in paths if os.path.isdir(path)})


def _rehearse(prepare: Callable[[], Mechanism]) -> str:
    """Tries a mechanism in a child, since a failure halfway cannot be undone. Returns why not."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
            prepare().enter()
            os._exit(0)
        except OSError as error:
            os.write(writer, str(error.strerror).encode())
        finally:
            os._exit(1)
    os.close(writer)
    with open(reader) as pipe:
        reason = pipe.read()
    return (reason or "the attempt was killed") if os.waitpid(child, 0)[1] else ""


def _held(reserves_freely: bool, pid: int | str) -> tuple[int, int]:
    """Which limit binds memory, and the bytes that it counts now.

    A GPU's driver reserves gigabytes that it never touches, so only its data is counted.
    """
    kind, column = (resource.RLIMIT_DATA, 5) if reserves_freely else (resource.RLIMIT_AS, 0)
    with contextlib.suppress(OSError), open(f"/proc/{pid}/statm") as file:
        return kind, int(file.read().split()[column]) * resource.getpagesize()
    return kind, 0


def _resource_limits(seconds: float, memory_kind: int, memory_bytes: int) -> dict[int, int]:
    wanted = {
        # A backstop that must come well after the worker's watch. The kernel counts it in ticks,
        # which on a loaded virtual machine run more than a tenth ahead of the true CPU time.
        resource.RLIMIT_CPU: math.ceil(3 * seconds) + 2,
        resource.RLIMIT_FSIZE: limits.FILE_BYTES,
        resource.RLIMIT_NOFILE: limits.OPEN_FILES,
        resource.RLIMIT_CORE: 1,  # Unlike 0, this also stops a dump to a crash reporter.
    }
    if sys.platform == "linux":
        wanted[memory_kind] = memory_bytes
    else:
        wanted[resource.RLIMIT_NPROC] = 1  # On Linux this would count threads, and spare root.
    ceilings = {kind: resource.getrlimit(kind)[1] for kind in wanted}
    return {
        kind: value if ceilings[kind] == resource.RLIM_INFINITY else min(value, ceilings[kind])
        for kind, value in wanted.items()
    }
