"""Keeps the processes of a short run on one core.

They take turns, so they gain nothing from a second core, and lose time to waking it or to waiting
there behind another worker's. A run that lasts is set free, in case its core is a busy one.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator

from . import libc

_USABLE: set[int] = set()  # While a run is kept on one, all that the worker may use.


@contextlib.contextmanager
def gathered() -> Iterator[None]:
    """The worker stays on the core that the kernel has just chosen for it."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            _USABLE.update(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [libc.call("sched_getcpu")])
    try:
        yield
    finally:
        release(())


def follow(pid: int) -> None:
    """Gives a process the worker's cores."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setaffinity(pid, os.sched_getaffinity(0))


def release(threads: Iterable[int]) -> None:
    """Lets the worker and these use every core again."""
    for thread in (0, *threads) if _USABLE else ():
        with contextlib.suppress(OSError):
            os.sched_setaffinity(thread, _USABLE)
    _USABLE.clear()
