"""Finds what really holds: a jailed process tries each guard, on the worker's own things."""

from __future__ import annotations

import _socket  # `socket` is slow to import.
import contextlib
import json
import mmap
import os
from collections.abc import Callable
from typing import Any

from . import child
from .jail import Jail

_MECHANISMS = {
    "file reads": ("Landlock", "namespaces"),
    "file writes": ("Landlock", "namespaces"),
    "network": ("seccomp", "namespaces"),
    "signals": ("seccomp", "Landlock"),
    "processes": ("seccomp",),
    "memory": ("rlimit",),
}


def probe(jail: Jail) -> dict[str, Any]:
    """For each guard, the mechanisms `by` which it holds, or else `why` it does not."""
    secret = os.path.join(jail.folder, "secret")
    os.close(os.open(secret, os.O_CREAT, 0o600))
    attempts: dict[str, Callable[[], object]] = {
        "file reads": lambda: os.open(secret, os.O_RDONLY),
        "file writes": lambda: os.open(secret, os.O_WRONLY | os.O_CREAT),
        "network": _send_to_self,
        "signals": lambda: os.kill(os.getppid(), 0),
        "processes": lambda: os.fork() or os._exit(0),
        # Never touched.
        "memory": lambda: mmap.mmap(-1, (jail.address_space_mb + 64) << 20, mmap.MAP_PRIVATE),
    }

    def attempt_all() -> None:
        refused = [name for name, attempt in attempts.items() if _fails(attempt)]
        if _fails(lambda: os.open(os.__file__, os.O_RDONLY)):
            os.write(child.REPORT, b"cannot read its standard library")
        else:
            os.write(child.REPORT, json.dumps(refused).encode())

    ending = child.run(jail, attempt_all)
    if not ending.report.startswith(b"["):
        reason = ending.report.decode() or f"ends with status {ending.status}"
        raise RuntimeError(f"a confined program {reason}")
    refused = json.loads(ending.report)
    guards = {}
    for name, mechanisms in _MECHANISMS.items():
        present = [each for each in mechanisms if each not in jail.absent]
        reasons = [f"{each}: {jail.absent[each]}" for each in mechanisms if each in jail.absent]
        why = ", ".join(reasons) or "the limit is not enforced"
        guards[name] = {"by": present if name in refused else [], "why": why}
    return guards


def _send_to_self() -> None:
    with contextlib.closing(_socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)) as own:
        own.bind(("127.0.0.1", 0))
        own.sendto(b"", own.getsockname())


def _fails(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return True
    return False
