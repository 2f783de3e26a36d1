"""A seccomp filter that refuses every system call that a computation does not need.

That takes away sockets, new processes, other programs, tracing, and signals to other processes.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Mapping, Sequence

from . import syscalls
from .libc import PR_SET_SECCOMP, call, prepared

# Classic BPF, and offsets into `struct seccomp_data`.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000

_FIRST_RECENT_CALL = 424  # The C library does without these if told that they do not exist.
_CLONE_THREAD = 0x10000
_CLONE_NAMESPACES_OR_PARENT = 0x7E028000
_OWN_PID = 0x7EADBEEF  # Stands for the program's, which is known only after the fork.


class Seccomp:
    """A filter, assembled once and entered by each program.

    One that `launches` lets `execve` through if a random key is in the three arguments that the
    call does not use. The key is in the memory that the call replaces, and a process cannot read
    its own filter. So the new program cannot start another. One that `forks` lets a process make
    copies of itself, which can add a filter.
    """

    def __init__(
        self,
        starts_programs: bool = False,
        drives_devices: bool = False,
        launches: bool = False,
        forks: bool = False,
    ) -> None:
        machine = os.uname().machine
        if machine not in syscalls.MACHINES or sys.maxsize < 2**32:
            raise OSError(errno.ENOSYS, f"no filter for this Python on {machine}")
        self._key = struct.unpack("3I", os.urandom(12)) if launches else ()
        self._execve = syscalls.numbers(syscalls.LAUNCHING, machine)["execve"]
        code = assemble(machine, starts_programs, drives_devices, self._key, forks)
        self._filter = ctypes.create_string_buffer(code, len(code))
        self._words = memoryview(self._filter).cast("B").cast("I")
        self._pid_places = [i for i in range(1, len(self._words), 2) if self._words[i] == _OWN_PID]
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(self._filter))
        self._install = prepared("prctl", PR_SET_SECCOMP, 2, program, 0, 0)

    def enter(self) -> None:
        """Binds the calling process for good."""
        for place in self._pid_places:
            self._words[place] = os.getpid()
        self._install()

    def launch(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        """As `os.execve`, with the key."""
        arrays = [
            (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts))
            for texts in (command, [f"{name}={value}" for name, value in environment.items()])
        ]
        call("syscall", self._execve, command[0], *map(ctypes.addressof, arrays), *self._key)


def assemble(
    machine: str,
    starts_programs: bool = False,
    drives_devices: bool = False,
    key: Sequence[int] = (),
    forks: bool = False,
) -> bytes:
    """The filter for `x86_64` or `aarch64`."""
    _, architecture = syscalls.MACHINES[machine]
    code = _step(_LOAD, _ARCHITECTURE) + _step(_IF_EQUAL, architecture, 1, 0) + _fail(errno.ENOSYS)
    code += _step(_LOAD, _NUMBER)
    rules = _rules()
    allowed = set(syscalls.numbers(syscalls.ALLOWED, machine).values())
    if starts_programs or forks:
        more = syscalls.STARTING if starts_programs else syscalls.FORKING
        allowed |= set(syscalls.numbers(more, machine).values())
        plain = _argument(0, _CLONE_NAMESPACES_OR_PARENT) + _if_among([0], _step(_RETURN, _ALLOW))
        rules["clone"] = plain + _fail(errno.EPERM)
    elif key:
        launching = syscalls.numbers(syscalls.LAUNCHING, machine)
        rule = _step(_RETURN, _ALLOW)
        for index, word in enumerate(key, 3):
            rule = _argument(index) + _step(_IF_EQUAL, word, 1, 0) + _fail(errno.EPERM) + rule
        code += _step(_IF_EQUAL, launching.pop("execve"), 0, len(rule) // 8) + rule
        allowed |= set(launching.values())
    if drives_devices:
        rules["ioctl"] = _step(_RETURN, _ALLOW)
    for name, number in syscalls.numbers(syscalls.CHECKED, machine).items():
        code += _step(_IF_EQUAL, number, 0, len(rules[name]) // 8) + rules[name]
    code += _if_among(list(syscalls.numbers(syscalls.IGNORED, machine).values()), _fail(0))
    # The kernel runs a new filter on every call number, so a short search saves on each program.
    edges = sorted({0, _FIRST_RECENT_CALL} | (allowed ^ {number + 1 for number in allowed}))
    return code + _search(edges, allowed)


def _search(edges: list[int], allowed: set[int]) -> bytes:
    """Bisects the ranges that start at `edges`. All the calls in one range fare alike."""
    if len(edges) > 1:
        middle = len(edges) // 2
        below, above = _search(edges[:middle], allowed), _search(edges[middle:], allowed)
        return _step(_IF_AT_LEAST, edges[middle], len(below) // 8, 0) + below + above
    if edges[0] in allowed:
        return _step(_RETURN, _ALLOW)
    return _fail(errno.ENOSYS if edges[0] >= _FIRST_RECENT_CALL else errno.EPERM)


def _rules() -> dict[str, bytes]:
    allow, refuse = _step(_RETURN, _ALLOW), _fail(errno.EPERM)
    # Before Linux 6.2, Landlock lets a file be emptied by opening it other than for writing.
    truncating = [os.O_TRUNC, os.O_TRUNC | 3]
    # F_DUPFD to F_SETLKW, and F_DUPFD_CLOEXEC. Some of the others direct signals at a process.
    controls = [*range(8), 1030]
    # TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX and FIOCLEX.
    requests = [0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451]
    return {
        "clone": _argument(0, _CLONE_THREAD) + _if_among([_CLONE_THREAD], allow) + refuse,
        "open": _argument(1, os.O_TRUNC | 3) + _if_among(truncating, refuse) + allow,
        "openat": _argument(2, os.O_TRUNC | 3) + _if_among(truncating, refuse) + allow,
        "kill": _argument(0) + _if_among([_OWN_PID], allow) + refuse,
        "tgkill": _argument(0) + _if_among([_OWN_PID], allow) + refuse,
        "prlimit64": _argument(0) + _if_among([0], allow) + refuse,
        "fcntl": _argument(1) + _if_among(controls, allow) + refuse,
        "ioctl": _argument(1) + _if_among(requests, allow) + _fail(errno.ENOTTY),
        # asyncio needs a pair of streams, which unlike datagrams cannot be sent elsewhere.
        "socketpair": _argument(1, 0xF) + _if_among([1], allow) + refuse,
    }


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)


def _fail(number: int) -> bytes:
    return _step(_RETURN, _FAIL_WITH | number)


def _argument(index: int, mask: int = 0xFFFFFFFF) -> bytes:
    """Loads an argument's low 32 bits, which are all that the kernel reads of those checked."""
    return _step(_LOAD, _ARGUMENTS + 8 * index) + _step(_AND, mask)


def _if_among(values: list[int], result: bytes) -> bytes:
    """Returns `result` if the loaded value is one of `values`, and otherwise goes on."""
    last = len(values) - 1
    tests = [_step(_IF_EQUAL, value, last - i, int(i == last)) for i, value in enumerate(values)]
    return b"".join(tests) + result
