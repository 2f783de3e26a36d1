"""Keeps the two copies of a list, a dict or the like in step, while both processes hold theirs."""

from __future__ import annotations

import builtins
import marshal
from collections.abc import Iterable
from sys import getrefcount
from typing import Any

from .wire import Reader, Table, Writer, fingerprint

globals()["__builtins__"] = dict(vars(builtins))  # A copy, as a program may change the real ones.

_MOST = 256  # Every loan is looked at before every message, so the oldest go,
_BYTES_READ, _FEWEST_LOOKS = 16 << 20, 8  # and so does one that has cost this much.


class Loan:
    """A container that has crossed. `members` has the numbers of those that it may hold."""

    __slots__ = ("looks", "members", "number", "snapshot", "value")

    def __init__(self, number: int, value: Any, members: set[int]) -> None:
        self.number, self.value, self.members = number, value, members
        self.snapshot, self.looks = b"", 0

    def has_changed(self) -> bool:
        """Since the last call. Marshal is quick, but equal values need not give it equal bytes."""
        before, self.snapshot = self.snapshot, _snapshot(self.value)
        self.looks += 1
        if before == self.snapshot:
            return False
        if before[:1] == b"m" == self.snapshot[:1]:
            return fingerprint(marshal.loads(before[1:])) != fingerprint(self.value)
        return True

    def is_spent(self) -> bool:
        """Whether it has become too dear, or only the loan and the table hold its value."""
        is_dear = (self.looks - _FEWEST_LOOKS) * len(self.snapshot) > _BYTES_READ
        return is_dear or getrefcount(self.value) <= 3


class Loans:
    """The arguments of a call are set aside until it returns, so that its callbacks stay cheap."""

    def __init__(self, step: int) -> None:
        self.table = Table(step)
        self._open: dict[int, Loan] = {}
        self._aside: list[list[Loan]] = []

    def pass_by(self, is_reply: bool) -> tuple[tuple[()], tuple[()]] | None:
        """Does for a message with no container what `sending` or `received` would, if nothing."""
        if self._open or (is_reply and self._aside[-1]):
            return None
        self._aside.pop() if is_reply else self._aside.append([])
        return (), ()

    def sending(self, writer: Writer, is_reply: bool) -> tuple[list[Any], list[int]]:
        """After a message's values are packed: the changed containers, and the loans that end."""
        new = self._made(writer)
        if is_reply:
            self._add(self._aside.pop())
        for loan in new:
            self._open.pop(loan.number, None)
        changed, ended = [], []
        for index, loan in enumerate(reversed([*self._open.values()])):
            if loan.has_changed():
                changed.append(writer.pack(loan.value))
                loan.members = writer.seen
            if loan.is_spent() or index >= _MOST:
                ended.append(loan.number)
        if is_reply:
            self._add(_noted(new))
        else:
            self._aside.append(new)
        self._end(ended)
        return changed, ended

    def received(self, reader: Reader, count: int, ended: list[int], is_reply: bool) -> None:
        """After a message is unpacked, whose values had `count` roots. The others had changed."""
        loans = [loan for loan in self._made(reader) if loan.number not in ended]
        if is_reply:
            lent = [loan for loan in self._aside.pop() if loan.number not in ended]
            self._add(_noted([*lent, *loans]))
        else:
            arguments = reader.roots[:count]
            self._add(_noted(loans))
            self._aside.append([self._open.pop(n) for n in arguments if n in self._open])
        self._end(ended)

    def _made(self, side: Reader | Writer) -> list[Loan]:
        containers = self.table.containers
        return [Loan(n, containers[n], side.seen) for n in side.roots if n in containers]

    def _add(self, loans: Iterable[Loan]) -> None:
        for loan in loans:
            self._open.pop(loan.number, None)
            self._open[loan.number] = loan

    def _end(self, numbers: list[int]) -> None:
        if numbers:
            for number in numbers:
                self._open.pop(number, None)
            loans = [*self._open.values(), *(loan for some in self._aside for loan in some)]
            self.table.keep_only(set().union(*(loan.members for loan in loans)))


def _noted(loans: list[Loan]) -> list[Loan]:
    for loan in loans:
        loan.snapshot = _snapshot(loan.value)
    return loans


def _snapshot(value: Any) -> bytes:
    try:
        return b"m" + marshal.dumps(value)
    except ValueError:
        return b"f" + fingerprint(value)
