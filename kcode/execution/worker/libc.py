"""The Linux calls that Python does not wrap."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import NoReturn

_LIBC = ctypes.CDLL(None, use_errno=True)
_FORK = ctypes.PyDLL(None, use_errno=True).fork  # Keeps the interpreter's lock.

PR_SET_PDEATHSIG = 1
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38


def call(name: str, *arguments: int | str | bytes | None) -> int:
    """Calls a C function, and raises `OSError` if it fails. Strings and bytes go as pointers."""
    result: int = getattr(_LIBC, name)(*map(_converted, arguments))
    return result if result >= 0 else _fail()


def prepared(name: str, *arguments: int | str | bytes | None) -> Callable[[], None]:
    """A `call` to be made in a fork, which then touches, and so copies, fewer pages."""
    function = functools.partial(getattr(_LIBC, name), *map(_converted, arguments))
    return lambda: None if function() >= 0 else _fail()


def fork() -> int:
    """For a process with one thread. Unlike `os.fork`, it has the child renew nothing."""
    return pid if (pid := int(_FORK())) >= 0 else _fail()


def _fail() -> NoReturn:
    number = ctypes.get_errno()
    raise OSError(number, os.strerror(number))


def prctl(option: int, first: int, second: bytes | int = 0) -> None:
    """The kernel insists that the unused arguments are zero."""
    call("prctl", option, first, second, 0, 0)


def _converted(argument: int | str | bytes | None) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return os.fsencode(argument) if isinstance(argument, str) else argument
