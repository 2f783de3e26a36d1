"""Makes one batch of the calls that several threads make at once."""

import contextlib
import dataclasses
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclasses.dataclass(eq=False)
class _Call(Generic[Item, Result]):
    items: Sequence[Item]
    results: list[Result] | None = None


class Batched(Generic[Item, Result]):
    """Calls `compute`, which gives a result for each item, in one thread at a time.

    The calls that arrive meanwhile make the next batch. If that fails, each is made again by
    itself, so that an error reaches only the caller whose it is.
    """

    def __init__(self, compute: Callable[[Sequence[Item]], list[Result]]) -> None:
        self._compute, self._changed, self._is_busy = compute, threading.Condition(), False
        self._waiting: list[_Call[Item, Result]] = []

    def __call__(self, items: Sequence[Item]) -> list[Result]:
        own = _Call[Item, Result](items)
        with self._changed:
            self._waiting.append(own)
            self._changed.wait_for(lambda: own.results is not None or not self._is_busy)
            if own.results is not None:
                return own.results
            calls, self._is_busy = [own], True
            if own in self._waiting:
                calls, self._waiting = self._waiting, []
        try:
            if calls[1:]:
                with contextlib.suppress(Exception):
                    results = iter(self._compute([item for one in calls for item in one.items]))
                    for one in calls:
                        one.results = list(itertools.islice(results, len(one.items)))
            return self._compute(items) if own.results is None else own.results
        finally:
            with self._changed:
                self._is_busy = False
                self._changed.notify_all()
