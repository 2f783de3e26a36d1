"""Supervised worker processes, for any toolchain that is slow to start and quick once warm.

A worker is a command that speaks JSON, one object a line, on its standard input and output. It
greets first, then answers each request in turn, and ends when its input closes. One that a
request has spoilt puts `"last": true` in its answer, and is replaced. It runs in a session of its
own, so a terminal's Ctrl-C reaches only kcode.
"""

import collections
import contextlib
import json
import logging
import os
import secrets
import selectors
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

from kcode.errors import KcodeError
from kcode.execution.worker.scratch import remove

logger = logging.getLogger(__name__)

Message = dict[str, Any]
Result = TypeVar("Result")
Job = Generator[Message, Message, Result]
"""Yields requests, is sent each reply (or thrown `WorkerLost`), and returns its result."""

_START_SECONDS = 120
_STOP_SECONDS = 5
_POLL_SECONDS = 0.1  # How soon a run notices that another thread is closing its pool.


class WorkerLost(KcodeError):
    """A worker did not start, or it ended or fell silent with a request unanswered."""


class Worker:
    """One process. Its last argument is a private folder to create, which is removed after it."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], inherited: Sequence[int] = ()
    ) -> None:
        parent = os.path.realpath(tempfile.gettempdir())
        self._folder = os.path.join(parent, f"kcode-sandbox-{secrets.token_hex(8)}")
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self._received = bytearray()
        try:
            self._process = subprocess.Popen(
                [*command, self._folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=environment,
                cwd="/",
                start_new_session=True,
                pass_fds=inherited,
            )
        except OSError as error:
            self._errors.close()
            raise WorkerLost(error.strerror) from None
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        self.deadline = time.monotonic() + _START_SECONDS

    def fileno(self) -> int:
        """What to wait on for `receive`."""
        return self._output.fileno()

    def send(self, request: Message, patience: float) -> None:
        """Asks for a reply within `patience` seconds."""
        self.deadline = time.monotonic() + patience
        with contextlib.suppress(BrokenPipeError):  # `receive` then finds that it has ended.
            self._input.write(json.dumps(request).encode() + b"\n")
            self._input.flush()

    def receive(self) -> Message | None:
        """Reads what has arrived, and returns the message once it is whole."""
        if not (data := os.read(self.fileno(), 1 << 16)):
            self._errors.seek(0)
            lines = self._errors.read().decode(errors="replace").strip().splitlines()
            raise WorkerLost(lines[-1][:300] if lines else "it ended without a word")
        self._received += data
        if b"\n" not in data:
            return None
        line, self._received = self._received, bytearray()
        with contextlib.suppress(ValueError):
            if isinstance(message := json.loads(line), dict):
                return message
        raise WorkerLost(f"it printed {line.decode(errors='replace').strip()[:80]!r}")

    def dismiss(self) -> None:
        """Tells the worker to end, and does not wait."""
        with contextlib.suppress(BrokenPipeError):
            self._input.close()
        self._output.close()

    def stop(self, grace: float = _STOP_SECONDS) -> None:
        """Lets the worker clean up for `grace` seconds, then kills it."""
        self.dismiss()
        try:
            self._process.wait(grace)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._errors.close()
        remove(self._folder)


class Pool:
    """Up to `size` workers, each started when first needed and replaced when lost.

    A worker that takes over `patience` seconds to reply is lost. Its request is repeated once on a
    new one, so that an outside accident changes no result.

    Any thread may call `run`, and calls take turns. Any thread may call `close`, but not from
    within `on_result`. Every worker has the descriptors that are `inherited`.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        size: int,
        patience: float,
        inherited: Sequence[int] = (),
    ) -> None:
        self._command, self._environment, self._inherited = command, environment, inherited
        self._size, self._patience = size, patience
        self._idle: list[Worker] = []
        self._lock = threading.Lock()
        self._closed = False
        self._greeting: Message | None = None

    def start(self, count: int = 1) -> Message:
        """Starts up to `count` workers side by side. Returns the greeting, which all must share."""
        self._idle += self._started(min(count, self._size))
        assert self._greeting is not None
        return self._greeting

    def close(self) -> None:
        """Ends every worker for good. A `run` in another thread raises `RuntimeError`."""
        self._closed = True
        with self._lock:
            self._stop_idle()

    def run(
        self, jobs: Sequence[Job[Result]], on_result: Callable[[int, Result], None] | None = None
    ) -> list[Result]:
        """The jobs' results in order. `on_result` hears of each as it ends, in this thread."""
        results: dict[int, Result] = {}
        # A job's index, its next request, and whether that request has already lost a worker.
        waiting: collections.deque[tuple[int, Message, bool]] = collections.deque()

        def advance(index: int, step: Callable[[Any], Message], value: Any) -> None:
            try:
                waiting.appendleft((index, step(value), False))
            except StopIteration as end:
                results[index] = end.value
                if on_result:
                    on_result(index, end.value)

        for index in reversed(range(len(jobs))):
            advance(index, jobs[index].send, None)
        with self._lock, selectors.DefaultSelector() as busy:
            try:
                while waiting or busy.get_map():
                    self._require_open()
                    self._hand_out(waiting, busy)
                    for worker, reply in _replies(busy):
                        index, request, repeated = busy.unregister(worker).data
                        if not isinstance(reply, WorkerLost):
                            if reply.get("last"):
                                worker.stop()
                            else:
                                self._idle.append(worker)
                            advance(index, jobs[index].send, reply)
                            continue
                        worker.stop(grace=0)
                        self._stop_idle()  # What ended one may have ended the idle ones too.
                        logger.warning("A sandbox worker was lost (%s) and is replaced.", reply)
                        if repeated:
                            advance(index, jobs[index].throw, reply)
                        else:
                            waiting.appendleft((index, request, True))
            finally:
                _stop_together(_workers(busy))
        return [results[index] for index in range(len(jobs))]

    def _require_open(self) -> None:
        if self._closed:
            raise RuntimeError("The sandbox was closed before its programs had run.")

    def _stop_idle(self) -> None:
        idle, self._idle = self._idle, []
        _stop_together(idle)

    def _hand_out(
        self, waiting: collections.deque[tuple[int, Message, bool]], busy: selectors.BaseSelector
    ) -> None:
        count = min(len(waiting), self._size - len(busy.get_map()))
        try:
            self._idle += self._started(count - len(self._idle))
        except WorkerLost as error:
            raise KcodeError(
                f"A sandbox worker did not start ({error}); free some memory or lower --workers."
            ) from None
        for _ in range(count):
            worker, entry = self._idle.pop(), waiting.popleft()
            busy.register(worker, selectors.EVENT_READ, entry)
            worker.send(entry[1], self._patience)

    def _started(self, count: int) -> list[Worker]:
        workers: list[Worker] = []
        if count <= 0:
            return workers
        with contextlib.ExitStack() as on_failure, selectors.DefaultSelector() as starting:
            on_failure.callback(_stop_together, workers)
            for _ in range(count):
                workers.append(Worker(self._command, self._environment, self._inherited))
                starting.register(workers[-1], selectors.EVENT_READ)
            while starting.get_map():
                self._require_open()
                for worker, greeting in _replies(starting):
                    starting.unregister(worker)
                    if isinstance(greeting, WorkerLost):
                        raise greeting
                    if self._greeting not in (None, greeting):
                        raise WorkerLost("it is not confined as the first one was")
                    self._greeting = greeting
            on_failure.pop_all()
        return workers


def _stop_together(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.dismiss()
    # A process that the caller has forked holds their inputs open, and then none of them ends.
    deadline = time.monotonic() + _STOP_SECONDS
    for worker in workers:
        worker.stop(max(deadline - time.monotonic(), 0))


def _workers(selector: selectors.BaseSelector) -> list[Worker]:
    return [key.fileobj for key in selector.get_map().values() if isinstance(key.fileobj, Worker)]


def _replies(selector: selectors.BaseSelector) -> list[tuple[Worker, Message | WorkerLost]]:
    """Waits a while for the workers that have answered, ended or run out of time."""
    now = time.monotonic()  # Before waiting, so that a suspended kcode blames no worker.
    ready = {key.fileobj for key, _ in selector.select(timeout=_POLL_SECONDS)}
    replies: list[tuple[Worker, Message | WorkerLost]] = []
    for worker in _workers(selector):
        try:
            if worker in ready:
                if (message := worker.receive()) is not None:
                    replies.append((worker, message))
            elif now > worker.deadline:
                raise WorkerLost("it did not answer")
        except WorkerLost as error:
            replies.append((worker, error))
    return replies
