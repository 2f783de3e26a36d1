"""A process that holds a paused `Session`, as the worker sees it and from inside.

It leaves the worker before the first request is read, so it never holds another run's code. It is
confined before it imports anything of the repository's, and may only fork more than a program may.
"""

from __future__ import annotations

import _socket
import contextlib
import fcntl
import json
import marshal
import os
import signal
import struct
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from .. import child, libc
from ..forker import NUMBERS, Forked, receive
from ..jail import Jail
from ..limits import ERROR_CHARACTERS, OPEN_FILES
from .session import Job, Session, Tell, last_error
from .view import View


class Paused:
    """While it comes to its stage, it is a `child.Process`."""

    spent = 0.0

    def __init__(
        self, jail: Jail, view: View, roots: list[str], test_paths: list[str], stage: int
    ) -> None:
        self._jail, self.stays = jail, False
        self._socket, theirs = _socket.socketpair()
        self.wakers = [self._socket.fileno()]
        self.pid = os.fork()
        if self.pid == 0:
            inside = _Inside(jail, theirs)
            inside.live(view, roots, Session(view.root, test_paths, stage, inside.pause))
        theirs.close()
        self._is_reaped = False

    def begin(self, streams: list[int]) -> list[child.Process]:
        """Lets it go to its stage. It reports what it has found, or its `failure`."""
        self._send({"limits": self._jail.limits}, streams)
        return [self]

    def ended(self, waits: bool) -> tuple[int, float] | None:
        self.stays = not waits and bool(self._socket.recv(NUMBERS.size))
        self._is_reaped = not self.stays
        return (0, 0.0) if self.stays else child.reap(self.pid, 0)

    def fork(self, job: Job, streams: list[int]) -> list[child.Process]:
        """Starts a run."""
        self._jail.count_memory_from_now(self.pid)
        self._send({**job, "limits": self._jail.limits}, streams)
        return [Forked(self._socket)]

    def close(self) -> None:
        """Ends it, with whatever it has started."""
        if not self._is_reaped:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def _send(self, job: Job, streams: list[int]) -> None:
        source = child.input_file(marshal.dumps(job), self._jail.folder)
        try:
            rights = struct.pack("2i", source, streams[child.REPORT])
            self._socket.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
        finally:
            os.close(source)


class _Inside:
    def __init__(self, jail: Jail, socket: Any) -> None:
        self._jail, self._socket, self._report, self._log = jail, socket, -1, -1

    def live(self, view: View, roots: list[str], session: Session) -> NoReturn:
        try:
            self._enter(view, roots)
            try:
                session.run()
            except BaseException as error:
                print(*traceback.format_exception_only(type(error), error), file=sys.stderr)
            for stream in sys.stdout, sys.stderr:
                stream.flush()
            start = max(os.fstat(self._log).st_size - 4 * ERROR_CHARACTERS, 0)
            said = os.pread(self._log, 4 * ERROR_CHARACTERS, start).decode(errors="replace")
            if session.tell:
                session.fail(session.relative(said))
            _write(self._report, {"failure": session.relative(said), "why": last_error(said)})
        finally:
            os._exit(1)

    def pause(self, found: dict[str, Any]) -> tuple[Job, Tell]:
        _write(self._report, found)
        os.close(self._report)
        for stream in sys.stdout, sys.stderr:
            stream.flush()
        os.ftruncate(self._log, 0)
        os.lseek(self._log, 0, os.SEEK_SET)
        rewind, folder = _rewinder(), os.getcwd()
        self._socket.send(NUMBERS.pack(0, 0))
        while True:
            source, self._report = receive(self._socket)[1]
            if (pid := os.fork()) == 0:
                break
            os.close(source)
            os.close(self._report)
            self._socket.send(NUMBERS.pack(pid, 0))
            self._socket.send(NUMBERS.pack(*child.reap(pid, 0) or ()))
        self._socket.close()
        job = _read(source)
        self._jail.enter_as_fork(job["limits"])
        os.write(self._report, child.JAILED)
        rewind()
        os.chdir(folder)
        key = job.pop("key")
        return job, lambda message: _write(self._report, [key, message])

    def _enter(self, view: View, roots: list[str]) -> None:
        if sys.platform == "linux":
            libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # The worker's requests and replies.
        self._log = child.input_file(b"\n", self._jail.folder)
        for stream in 1, 2:
            os.dup2(self._log, stream)
        source, self._report = receive(self._socket)[1]
        self._jail.limits = _read(source)["limits"]
        is_open = [int(name) for name in os.listdir("/dev/fd")]
        self._jail.enter_to_fork()
        for descriptor in set(is_open) - {0, 1, 2, self._log, self._report, self._socket.fileno()}:
            with contextlib.suppress(OSError):  # Among them is the snapshot, with every reference.
                os.close(descriptor)
        os.write(self._report, child.JAILED)
        os.chdir(view.root)
        os.environ.update(HOME=view.home, TMPDIR=view.home)
        sys.path[:0] = [os.path.normpath(os.path.join(view.root, root)) for root in roots]


def _rewinder() -> Callable[[], None]:
    """Forks share the places in open files, such as the one that pytest captures output in."""
    places = {}
    for descriptor in range(OPEN_FILES):
        with contextlib.suppress(OSError):
            is_written = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            size = os.fstat(descriptor).st_size if is_written else None
            places[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR), size

    def rewind() -> None:
        for descriptor, (place, size) in places.items():
            os.lseek(descriptor, place, os.SEEK_SET)
            if size is not None and os.fstat(descriptor).st_size > size:
                os.ftruncate(descriptor, size)

    return rewind


def _read(source: int) -> Job:
    with open(source, "rb") as file:
        return dict(marshal.loads(file.read()))


# Bound now, as tests patch them.
def _write(report: int, message: Any, dumps: Any = json.dumps, write: Any = os.write) -> None:
    data = dumps(message).encode() + b"\n"
    while data:
        data = data[write(report, data) :]
