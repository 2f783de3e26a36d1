"""Stops glibc from handing a step's scratch memory back to the system after every step.

Faulting those gigabytes in again takes a third of a step on a CPU. Imports no JAX.
"""

import contextlib
import ctypes
import os
import platform
import threading
from collections.abc import Iterator

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From <malloc.h>.
_USUAL_MMAP_MAX, _FEW_CORES = 65536, 8
_is_keeping = threading.Event()


def share_one_arena() -> None:
    """Limits malloc to one arena, since the others map large blocks whatever is set.

    Call it before libraries start threads. On many cores it does nothing: they would contend.
    """
    if platform.libc_ver()[0] == "glibc" and len(os.sched_getaffinity(0)) <= _FEW_CORES:
        ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, -1)
        _is_keeping.set()


@contextlib.contextmanager
def handing_back() -> Iterator[None]:
    """Suspends that while a model's weights are replaced, which would leave gigabytes of holes."""
    if not _is_keeping.is_set():
        yield
        return
    ctypes.CDLL(None).mallopt(_MMAP_MAX, _USUAL_MMAP_MAX)
    ctypes.CDLL(None).malloc_trim(0)
    try:
        yield
    finally:
        ctypes.CDLL(None).malloc_trim(0)
        keep_freed_memory()
