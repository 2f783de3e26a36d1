"""Namespaces: no network, and a root folder that holds only what a program may read."""

from __future__ import annotations

import os
import re

from .libc import call
from .limits import SCRATCH_BYTES, SCRATCH_ENTRIES

_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x40000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_EXECUTE = 1, 2, 4, 8
_REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1 << 5, 1 << 12, 1 << 14, 1 << 18
_DETACH = 2


class Namespaces:
    """Moves the worker into namespaces of its own, and builds there the root that programs enter.

    Every path keeps its name. The first `writable` folder is the scratch folder, and becomes a file
    system in memory, of fixed size.
    """

    def __init__(
        self, readable: list[str], hidden: list[str], writable: list[str], root: str
    ) -> None:
        self._scratch, self._root = writable[0], root
        _unshare()
        call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
        size = f"size={SCRATCH_BYTES},nr_inodes={SCRATCH_ENTRIES},mode=700"
        call("mount", "tmpfs", self._scratch, "tmpfs", _NO_SETUID | _NO_DEVICES, size)
        call("mount", "tmpfs", root, "tmpfs", _NO_SETUID, "mode=755")
        for path in [*readable, *writable]:
            _bind(path, root + path)
        for path in readable:  # A link may show one folder under two names.
            real = os.path.realpath(path)
            for inner in [each[len(real) :] for each in hidden if each.startswith(real + "/")]:
                _hide(root + path + inner)
        for point in _mount_points():
            if (point + "/").startswith(root + "/") and point[len(root) :] not in writable:
                # A user namespace may not drop a flag that the mount came with.
                kept = os.statvfs(point).f_flag & (_NO_DEVICES | _NO_EXECUTE)
                flags = _REMOUNT | _BIND | _READ_ONLY | _NO_SETUID | kept
                call("mount", None, point, None, flags, None)

    def enter(self) -> None:
        """Binds the calling process, which must then give up its capabilities."""
        os.chroot(self._root)

    def close(self) -> None:
        """Takes the mounts away, so that the folders under them can be removed."""
        call("umount2", self._root, _DETACH)
        call("umount2", self._scratch, _DETACH)


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", _NEW_MOUNTS | _NEW_IPC | _NEW_NETWORK)
    except PermissionError:
        call("unshare", _NEW_MOUNTS | _NEW_IPC | _NEW_NETWORK | _NEW_USERS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)


def _bind(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.close(os.open(target, os.O_CREAT, 0o600))
    call("mount", source, target, None, _BIND | _RECURSIVE, None)


def _hide(path: str) -> None:
    """It is gone already if a folder above it is hidden."""
    if os.path.isdir(path):
        call("mount", "tmpfs", path, "tmpfs", _NO_SETUID, "mode=755")
    elif os.path.exists(path):
        call("mount", os.devnull, path, None, _BIND, None)


def _mount_points() -> list[str]:
    with open("/proc/self/mountinfo", "rb") as file:
        points = [line.split(b" ")[4] for line in file]
    escape = re.compile(rb"\\([0-7]{3})")
    return [os.fsdecode(escape.sub(lambda code: bytes([int(code[1], 8)]), p)) for p in points]
