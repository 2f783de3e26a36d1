"""The filter for each machine, run by a small interpreter, so that any machine checks both."""

import errno
import re
import struct
from pathlib import Path

import pytest

from kcode.execution.worker import syscalls
from kcode.execution.worker.seccomp import assemble

ALLOW, FAIL = 0x7FFF0000, 0x50000
HEADERS = {
    "x86_64": "/usr/include/x86_64-linux-gnu/asm/unistd_64.h",
    "aarch64": "/usr/include/asm-generic/unistd.h",
}
TABLES = syscalls.ALLOWED + syscalls.IGNORED + syscalls.CHECKED + syscalls.STARTING

pytestmark = pytest.mark.parametrize("machine", HEADERS)


def decide(machine, number, *arguments, architecture=None, key=()):
    architecture = architecture or syscalls.MACHINES[machine][1]
    data = struct.pack("IIQ6Q", number, architecture, 0, *(*arguments, *[0] * 6)[:6])
    steps, at, loaded = list(struct.iter_unpack("HBBI", assemble(machine, key=key))), 0, 0
    while steps[at][0] != 0x06:
        operation, true, false, value = steps[at]
        at += 1
        if operation == 0x20:
            (loaded,) = struct.unpack_from("I", data, value)
        elif operation == 0x54:
            loaded &= value
        else:
            at += true if {0x15: loaded == value, 0x35: loaded >= value}[operation] else false
    return steps[at][3]


def test_exactly_the_listed_calls_are_allowed(machine):
    checked = syscalls.numbers(syscalls.CHECKED, machine).values()
    allowed = {n for n in range(600) if n not in checked and decide(machine, n) == ALLOW}
    assert allowed == set(syscalls.numbers(syscalls.ALLOWED, machine).values())


def test_other_ways_into_the_kernel_are_closed(machine):
    read = syscalls.numbers(syscalls.ALLOWED, machine)["read"]
    assert decide(machine, read, architecture=0x40000003) == FAIL | errno.ENOSYS  # i386
    assert decide(machine, read | 0x40000000) == FAIL | errno.ENOSYS  # x32
    assert decide(machine, 435) == FAIL | errno.ENOSYS  # clone3, whose flags no filter can see


def test_arguments_are_checked(machine):
    number = syscalls.numbers(syscalls.CHECKED, machine)
    assert decide(machine, number["clone"], 0x3D0F00) == ALLOW  # pthread_create
    assert decide(machine, number["clone"], 0x1200011) == FAIL | errno.EPERM  # fork
    assert decide(machine, number["kill"], 2**64 - 1, 9) == FAIL | errno.EPERM
    assert decide(machine, number["socketpair"], 1, 2) == FAIL | errno.EPERM


def test_a_launcher_starts_a_program_only_with_the_whole_key(machine):
    number, key = syscalls.numbers(syscalls.STARTING, machine), (7, 8, 9)
    assert decide(machine, number["execve"], 0, 0, 0, *key, key=key) == ALLOW
    for wrong in [(0, 8, 9), (7, 0, 9), (7, 8, 0)]:
        assert decide(machine, number["execve"], 0, 0, 0, *wrong, key=key) == FAIL | errno.EPERM
    gained = {n for n in range(600) if decide(machine, n, key=key) != decide(machine, n)}
    assert gained <= {number.get("arch_prctl")}


def test_numbers_agree_with_the_kernel_headers(machine):
    if not (header := Path(HEADERS[machine])).exists():
        pytest.skip(f"needs {header}")
    found = re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)\n", header.read_text())
    known = {name: int(number) for name, number in found}
    known.setdefault("newfstatat", known.get("fstatat"))
    ours = syscalls.numbers(TABLES, machine)
    assert ours == {name: known[name] for name in ours}
