"""Memory shared with a program's process, where the judge notes each test's result as it comes.

Unlike a pipe, it has no descriptor through which a program could write to it or read the token.
"""

from __future__ import annotations

import builtins
import mmap
from os import getpid, kill, write
from signal import SIGSTOP

from .limits import DETAIL_BYTES, ERROR_CHARACTERS, LINKED_EXCEPTIONS

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

BEGUN, RESULT, ERROR = b"b", b"r", b"e"
"""The kinds of entry: the tests have begun, one has ended, and a part of the error, last first."""


class Ledger(mmap.mmap):
    """A byte that is set once the verdict is decided, then entries that each end in a null byte."""

    def __new__(cls, tests: int) -> Ledger:
        """Room for that many results, and for an error with six bytes to each character."""
        size = (tests + 1) * (DETAIL_BYTES + 2) + LINKED_EXCEPTIONS * 6 * (ERROR_CHARACTERS + 100)
        ledger = super().__new__(cls, -1, size)
        ledger.seek(1)
        return ledger

    def add(self, kind: bytes, data: bytes = b"") -> None:
        """In the program's process."""
        self.write(kind + data.replace(b"\0", b" ") + b"\0")

    def decide(self, report: int, data: bytes) -> None:
        """Reports a failure, and stops until the worker has taken it as the program's ending."""
        self[0] = 1
        write(report, data)
        kill(getpid(), SIGSTOP)

    def is_decided(self) -> bool:
        """Whether a stop of the process is the one in `decide`."""
        return bool(self[0])

    def entries(self, kind: bytes) -> list[bytes]:
        """In the worker, once the process has ended."""
        written = self[1 : self.find(b"\0\0", 1)]
        return [entry[1:] for entry in written.split(b"\0") if entry[:1] == kind]
