"""The files of a run that grow: `train.log`, `metrics.jsonl` and `tensorboard/`."""

import importlib
import json
import logging
import math
import re
import struct
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

from etils import epath

from kcode.console import printable
from kcode.errors import KcodeError
from kcode.runs import storage

logger = logging.getLogger(__name__)

_UPLOAD_SECONDS = 60.0
# Other writers' have the time first.
_EVENT_FILE = re.compile(r"events\.out\.tfevents\.\d{6}\.\d+")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON: arrays become numbers or lists, and NaN and the infinities become null.

    >>> to_json({"loss": float("nan"), "step": 3})
    '{"loss": null, "step": 3}'
    """

    def plain(item: Any) -> Any:
        if hasattr(item, "tolist"):
            item = item.tolist()
        if isinstance(item, Mapping):
            return {key: plain(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [plain(inner) for inner in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(plain(value), indent=indent)


class _GrowingFile:
    """Appends to a file. An object store cannot, so there it is uploaded whole now and then."""

    def __init__(self, path: epath.Path) -> None:
        self._path = path
        self._action = f"write {path}"
        with storage.reporting(self._action):
            path.parent.mkdir(parents=True, exist_ok=True)
            remote = storage.is_remote(path)
            self._content = bytearray(storage.read(path) or b"") if remote else None
        self._changed = False
        self._flushed_at = time.monotonic()

    def append(self, data: bytes) -> None:
        self._changed = True
        if self._content is None:
            # Closed each time, because a mounted Drive uploads only files that are closed.
            with storage.reporting(self._action), open(self._path, "ab") as file:
                file.write(data)
        else:
            self._content += data
            if time.monotonic() - self._flushed_at > _UPLOAD_SECONDS:
                self.flush()

    def flush(self) -> None:
        self._flushed_at = time.monotonic()
        if self._changed:
            with storage.reporting(self._action):
                if self._content is None:
                    storage.sync(self._path)
                else:
                    self._path.write_bytes(bytes(self._content))
            self._changed = False


class TextLog(logging.Handler):
    """Copies log messages to a file. Those before `open` are held, so a refused run leaves none."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._held = b""
        self._file: _GrowingFile | None = None
        self._failure: KcodeError | None = None

    def open(self, path: epath.Path) -> None:
        """Starts appending to `path`."""
        if self._file is None:
            self._file = _GrowingFile(path)
            self._file.append(self._held)

    def emit(self, record: logging.LogRecord) -> None:
        line = f"{printable(self.format(record))}\n".encode()
        if self._file is None:
            self._held += line
            return
        try:
            self._file.append(line)
        except KcodeError as error:  # Logging must not raise: it may be reporting this very fault.
            self._failure = error

    def save(self) -> None:
        """Makes the log durable, and raises if a message could not be written."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        if self._file is not None:
            self._file.flush()


class MetricsLog:
    """One record for each step, as a line of `metrics.jsonl` and as TensorBoard scalars.

    Opening it forgets the steps after `resume_step`, which are about to be taken again; at 0 it
    forgets everything. With no folder, nothing is written. `before_flush` may veto a flush by
    raising.
    """

    def __init__(
        self,
        folder: epath.Path | None,
        resume_step: int,
        before_flush: Callable[[], None] = lambda: None,
    ) -> None:
        self._before_flush = before_flush
        self._files: tuple[_GrowingFile, _GrowingFile] | None = None
        if folder is None:
            return
        path, board = folder / "metrics.jsonl", folder / "tensorboard"
        with storage.reporting(f"write {path}"):
            _rewind(path, resume_step)
            if resume_step == 0:
                for old in own_event_files(board):
                    storage.delete_file(old)
            # TensorBoard reads files in the order of their names, and two hosts' clocks may differ.
            name = f"events.out.tfevents.{len(own_event_files(board)):06d}.{int(time.time())}"
        self._files = _GrowingFile(path), _GrowingFile(board / name)
        # A session's start makes TensorBoard drop what it has read from that step on.
        purge = _event(step=resume_step and resume_step + 1, session_log={"status": "START"})
        self._files[1].append(_event(file_version="brain.Event:2") + purge)

    def write(self, record: Mapping[str, Any]) -> None:
        """Appends a record of `step`, `phase` and numbers."""
        if self._files is None:
            return
        line = to_json(record)
        values = json.loads(line)
        step = values.pop("step")
        scalars = [
            {"tag": name, "simple_value": value}
            for name, value in values.items()
            if isinstance(value, int | float)
        ]
        self._files[0].append(f"{line}\n".encode())
        self._files[1].append(_event(step=step, summary={"value": scalars}))

    def flush(self) -> None:
        """Makes every record so far durable. Call it before saving a checkpoint."""
        if self._files is not None:
            self._before_flush()
            for file in self._files:
                file.flush()

    def close(self) -> None:
        """Flushes, once."""
        try:
            self.flush()
        finally:
            self._files = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.close()
        except KcodeError:
            if error is None:
                raise


def own_event_files(board: epath.Path) -> list[epath.Path]:
    paths = (board / name for name in storage.files(board) if _EVENT_FILE.fullmatch(name))
    return [path for path in paths if not storage.is_link(path)]


def _rewind(path: epath.Path, step: int) -> None:
    content = storage.read(path) or b""
    kept, damaged = [], 0
    # What follows the last newline is a line torn by a kill, or nothing.
    for line in content.split(b"\n")[:-1] if step else []:
        try:
            if json.loads(line)["step"] <= step:
                kept.append(line + b"\n")
        except (ValueError, KeyError, TypeError):
            damaged += 1
    if damaged:
        logger.warning("Dropped %d damaged line(s) of %s.", damaged, path)
    storage.recover(path)
    if not path.exists() or b"".join(kept) != content:
        storage.write(path, b"".join(kept))


def _event(**fields: Any) -> bytes:
    """One TensorBoard event, framed as a TFRecord.

    tensorboardX's own writer is not used: it writes from a thread, so its `flush` can miss events
    and a full disk blocks it for ever.
    """
    if not {"tensorboardX", "torch"} & sys.modules.keys():
        # tensorboardX imports PyTorch wherever that is installed, which takes seconds.
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("tensorboardX")
        finally:
            del sys.modules["torch"]
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    data = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(data)), data
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
