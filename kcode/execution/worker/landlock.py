"""Landlock: the kernel refuses every path that is not listed, to root as well."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence

from .libc import call, prepared

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # The same on x86-64 and arm64.

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _CONTROL = 1 << 0, 1 << 1, 1 << 2, 1 << 3, 1 << 15
_EXECUTE_OR_MAKE_DEVICE = 1 << 0 | 1 << 6 | 1 << 11
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}  # How many file rights there are; later, 16.


class Landlock:
    """A rule set, built once and entered by each program."""

    def __init__(
        self,
        readable: list[str],
        hidden: list[str],
        writable: Sequence[str],
        programs: Sequence[str] = (),
        devices: Sequence[str] = (),
    ) -> None:
        version = call("syscall", _CREATE_RULESET, None, 0, 1)
        files = (1 << _RIGHTS_BY_VERSION.get(version, 16)) - 1
        tcp = 0b11 if version >= 4 else 0
        signals_and_abstract_sockets = 0b11 if version >= 6 else 0
        handled = struct.pack("QQQ", files, tcp, signals_and_abstract_sockets)
        self._rules = call("syscall", _CREATE_RULESET, handled, len(handled), 0)
        for path in readable:
            self._allow_reading(os.path.realpath(path), hidden)
        for path in programs:
            self._allow(path, _READ_FILE | _EXECUTE)
        for path in devices:
            self._allow(path, files & (_READ_FILE | _WRITE_FILE | _CONTROL))
        self._allow(os.devnull, _READ_FILE | _WRITE_FILE)
        for path in writable:
            self._allow(path, files & ~_EXECUTE_OR_MAKE_DEVICE)
        self._restrict = prepared("syscall", _RESTRICT_SELF, self._rules, 0)

    def enter(self) -> None:
        """Binds the calling process for good."""
        self._restrict()

    def _allow_reading(self, path: str, hidden: list[str]) -> None:
        """Rules only add rights, so a folder above a hidden one is allowed entry by entry."""
        if path in hidden:
            return
        if not any(each.startswith(path + "/") for each in hidden):
            self._allow(path, _READ_FILE | _READ_DIR if os.path.isdir(path) else _READ_FILE)
            return
        self._allow(path, _READ_DIR)
        for entry in list(os.scandir(path)):
            if not entry.is_symlink():
                self._allow_reading(entry.path, hidden)

    def _allow(self, path: str, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        try:
            call("syscall", _ADD_RULE, self._rules, 1, struct.pack("=Qi", rights, descriptor), 0)
        finally:
            os.close(descriptor)
