"""The Linux calls that Python does not wrap."""

from __future__ import annotations

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)
for _name in ("prctl", "capset"):  # Looked up once, and not again by each fork.
    getattr(_LIBC, _name, None)

PR_SET_PDEATHSIG = 1
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38


def call(name: str, *arguments: int | str | bytes | None) -> int:
    """Calls a C function, and raises `OSError` if it fails. Strings and bytes go as pointers."""
    result: int = getattr(_LIBC, name)(*map(_converted, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def prctl(option: int, first: int, second: bytes | int = 0) -> None:
    """The kernel insists that the unused arguments are zero."""
    call("prctl", option, first, second, 0, 0)


def address(data: bytes) -> int:
    """Where the bytes lie, for as long as the caller keeps them."""
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def _converted(argument: int | str | bytes | None) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return os.fsencode(argument) if isinstance(argument, str) else argument
