"""A list that is kept on disk, for samples and rows that need not fit in memory."""

import array
import json
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from kcode.runs import storage


class Spool(Sequence[Any]):
    """JSON values in a temporary file that has no name, so that not even a kill leaves it behind.

    >>> spool = Spool()
    >>> spool.extend([{"a": 1}, "b"])
    >>> [*spool], spool[-1]
    ([{'a': 1}, 'b'], 'b')
    """

    def __init__(self) -> None:
        with storage.reporting("make a temporary file"):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends = array.array("q", [0])

    def extend(self, values: Iterable[Any]) -> None:
        for value in values:
            content = json.dumps(value).encode()
            with storage.reporting(f"write in {tempfile.gettempdir()}, which TMPDIR can change"):
                self._file.seek(self._ends[-1])
                while content:
                    content = content[self._file.write(content) :]
            self._ends.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(place := range(len(self))[index], range):
            return [self[one] for one in place]
        self._file.seek(self._ends[place])
        return json.loads(self._file.read(self._ends[place + 1] - self._ends[place]))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([*self],)
