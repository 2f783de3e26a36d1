"""Keeps two runs out of one folder, using nothing but plain files.

Each run writes a claim under a name of its own and then looks for others. Of two runs that arrive
together at least one sees the other, so no `flock`, `O_EXCL`, link or rename is needed. A claim
from this machine is live while its process is. One from elsewhere is live while its content keeps
changing, which needs no agreement between clocks.

A Drive that takes longer than the lease to show one machine another's writes defeats this. The run
whose claim was taken for dead then stops at its next `check`.
"""

import hashlib
import itertools
import logging
import os
import random
import re
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from etils import epath

from kcode.errors import InputError, KcodeError
from kcode.runs import storage

logger = logging.getLogger(__name__)

LEASE_SECONDS = 20.0
_BEATS_PER_LEASE = 5
_ATTEMPTS = 4
# A killed process takes a moment to free its memory and end, and a rival a moment to step back.
_GRACE_SECONDS = 2.0
# The name says whose claim it is, because a kill can leave the file empty.
CLAIM = re.compile(r"\.lock-(?P<machine>[0-9a-f]+)-(?P<pid>\d+)-(?P<started>\d+)-[0-9a-f]+")


class Lock:
    """This process's claim on an existing folder, from `acquire` until `release`."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        owner = f"{_machine()}-{os.getpid()}-{_started(psutil.Process())}"
        self._claim = folder / f".lock-{owner}-{secrets.token_hex(4)}"
        self._beats = itertools.count()
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep_beating, name="lock", daemon=True)

    def acquire(self) -> None:
        """Takes the folder, or raises `InputError` naming the live run that has it."""
        for _ in range(_ATTEMPTS):
            self._clear_dead_claims()
            self._beat()
            if not self._other_claims():
                self._heartbeat.start()
                return
            self._claim.unlink()  # Two arrived together: both step back, for different times.
            time.sleep(random.SystemRandom().uniform(0.05, 0.5))
        raise self._in_use("another run that is starting")

    def check(self) -> None:
        """Raises if another run has taken the folder, as it may while this one is suspended."""
        if not self._claim.exists():
            raise KcodeError(
                f"This run has lost its lock on {self._folder}: another run took the folder over, "
                "or it was removed. Once no other run uses it, run the command again."
            )

    def release(self) -> None:
        """Withdraws the claim. Safe to call whether or not `acquire` succeeded."""
        self._released.set()
        if self._heartbeat.is_alive():
            self._heartbeat.join()
        with suppress(OSError):  # A claim left behind is dead once this process ends.
            self._claim.unlink(missing_ok=True)

    def _beat(self) -> None:
        owner = f"process {os.getpid()} on {socket.gethostname()}"
        self._claim.write_text(f"{owner}\n{next(self._beats)}\n")

    def _keep_beating(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _BEATS_PER_LEASE):
            # One missed beat is harmless, and a lasting fault fails the run's own writes.
            with suppress(Exception):
                if self._claim.exists():
                    self._beat()

    def _other_claims(self) -> list[re.Match[str]]:
        matches = map(CLAIM.fullmatch, storage.names(self._folder))
        return [match for match in matches if match and match[0] != self._claim.name]

    def _clear_dead_claims(self) -> None:
        for claim in self._other_claims():
            path, pid = self._folder / claim[0], int(claim["pid"])
            if claim["machine"] == _machine():
                self._wait_out_process(path, pid, int(claim["started"]))
            else:
                self._wait_out_lease(path, pid)

    def _wait_out_process(self, path: epath.Path, pid: int, started: int) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while _is_running(pid, started):
            if not path.exists():
                return
            if time.monotonic() > deadline:
                raise self._in_use(f"process {pid} on this machine")
            time.sleep(0.05)
        path.unlink(missing_ok=True)

    def _wait_out_lease(self, path: epath.Path, pid: int) -> None:
        seen = storage.read(path)
        if seen is None:
            return
        owner = seen.decode(errors="replace").partition("\n")[0] or f"process {pid} elsewhere"
        logger.info(
            "%s was last used by %s. Waiting up to %g seconds to be sure that it has ended.",
            self._folder,
            owner,
            LEASE_SECONDS,
        )
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 20)
            now = storage.read(path)
            if now is None:
                return
            if now != seen:
                raise self._in_use(owner)
        path.unlink(missing_ok=True)

    def _in_use(self, owner: str) -> InputError:
        return InputError(
            f"{self._folder} is in use by {owner}. Stop that run, or pass another --output-dir."
        )


def _machine() -> str:
    """Names the space in which a process id means something: this host, boot and container."""
    parts = [socket.gethostname()]
    with suppress(OSError):  # Only Linux has these.
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text()]
        parts += [os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:12]


def _started(process: psutil.Process) -> int:
    """Seconds from boot to a process's start, which setting the clock does not change."""
    return max(0, round(process.create_time() - psutil.boot_time()))


def _is_running(pid: int, started: int) -> bool:
    try:
        process = psutil.Process(pid)
        # Ids are reused, and a killed process keeps its id until its parent collects it.
        return process.status() != psutil.STATUS_ZOMBIE and abs(_started(process) - started) <= 1
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
