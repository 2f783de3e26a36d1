"""The folder that holds a run: its config, lock, logs and results. Imports no JAX."""

import dataclasses
import importlib.metadata
import json
import logging
import pathlib
import platform
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from types import MappingProxyType
from typing import Any, Self

from kcode.errors import InputError, KcodeError
from kcode.settings import Settings, flag
from kcode.training import storage
from kcode.training.lock import CLAIM, Lock
from kcode.training.logs import MetricsLog, TextLog, to_json

FORMAT_VERSION = 1

_LIBRARIES = ("kcode", "jax", "jaxlib", "keras", "numpy", "optax", "orbax-checkpoint", "tokenizers")
# The config comes last, so that a folder which is half cleared is still known for a run's.
_RUN_FILES = (
    *("checkpoints", "model", "metrics.jsonl", "tensorboard", "results.json", "samples.jsonl"),
    *("adapter", "baseline.json", "evaluations", "report.html", "train.log", "config.json"),
)
_CONFIG_TYPES = {"recipe": str, "settings": dict, "inputs": dict}
# A folder that holds only these may become a run's: the system, `evaluate`, or a run that was
# killed at its start left them.
_LEFTOVERS = {
    "evaluations",
    ".config.json.partial",
    ".DS_Store",
    ".ipynb_checkpoints",
    "lost+found",
}


def read_config(path: str) -> dict[str, Any] | None:
    """The config of the run in a folder, or None if it holds no run (a model's folder, say)."""
    folder = storage.as_path(path)
    file = folder / "config.json"
    with storage.reporting(f"read {file}"):
        content = storage.read(file)
    if content is None:
        return None
    way_out = "Restore it from a copy, or use another folder."
    try:
        config = json.loads(content)
    except ValueError as error:
        raise InputError(f"{file} is damaged ({error}). {way_out}") from None
    if not isinstance(config, dict) or not {"format_version", "recipe"} & config.keys():
        return None
    return checked_config(config, str(file), way_out)


def checked_config(config: dict[str, Any], file: str, way_out: str) -> dict[str, Any]:
    """Refuses the content of a run's `config.json` if it is damaged, or too new."""
    version = config.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{file} is of a run of format {version}, and this kcode reads up to format "
            f"{FORMAT_VERSION}. Upgrade kcode, or use another folder."
        )
    for key, kind in ({"format_version": int} | _CONFIG_TYPES).items():
        if not isinstance(config.get(key), kind):
            raise InputError(f"{file} is damaged (it has no valid {key!r}). {way_out}")
    return config


def other_files(path: str) -> list[str]:
    """What a folder holds that no run would write over."""
    with storage.reporting(f"use the run folder {path}"):
        folder = storage.as_path(path)
        names = storage.names(folder) if folder.is_dir() else []
    return [name for name in names if name not in _RUN_FILES]


class RunFolder:
    """A run's folder, locked for the length of a `with` block.

    Nothing but the lock is written before `start`. On a host that is not the `writer`, no lock is
    taken and every write does nothing. A folder that holds no run may still hold the `spare` files.
    """

    def __init__(self, path: str, *, writer: bool = True, spare: Iterable[str] = ()) -> None:
        self.path = storage.as_path(path)
        self.checkpoints_path = self.path / "checkpoints"
        self.writer, self._spare = writer, {*_LEFTOVERS, *spare}

    def __enter__(self) -> Self:
        with ExitStack() as stack, storage.reporting(f"use the run folder {self.path}"):
            # Another host may look while the writer is filling a new folder, so only that judges.
            if self.writer:
                self._refuse_if_foreign()
                self._create(stack)
                self._lock = Lock(self.path)
                stack.callback(self._lock.release)
                self._lock.acquire()
                self._log = stack.enter_context(_copying_messages())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            with self._stack:
                if self.writer and error is not None:
                    reason = f"Stopped by {type(error).__name__}: {error}"
                    self._log.handle(logging.makeLogRecord({"msg": reason, "levelname": "ERROR"}))
        except KcodeError:
            if error is None:
                raise

    def check(self, settings: Settings, inputs: Mapping[str, str] = MappingProxyType({})) -> None:
        """Refuses settings or inputs that would change what the run in this folder learns."""
        config = read_config(str(self.path))
        if config is None:
            return
        values, changes = settings.flat(), []
        for _, field in settings.leaves():
            old = config["settings"].get(field.name, _default(field))
            new = values[field.name]
            if not field.metadata.get("free") and _stored(old) != _stored(new):
                changes.append(f"{flag(field.name)} was {_shown(old)} and is now {_shown(new)}")
        for name, new in inputs.items():
            if (old := config["inputs"].get(name, new)) != new:
                changes.append(f"the {name} has changed (its fingerprint was {old}, now {new})")
        if changes:
            raise InputError(
                f"{self.path} holds a run that this command would not continue: "
                f"{'; '.join(changes)}. Go back to what it had to resume it, or pass another "
                "--output-dir to start a new run."
            )

    def start(
        self,
        recipe: str,
        settings: Settings,
        inputs: Mapping[str, str],
        flags: Mapping[str, Any] = MappingProxyType({}),
    ) -> None:
        """Checks that this run may use the folder, then records it in `config.json`."""
        old = read_config(str(self.path))
        if old and old["recipe"] != recipe:
            raise InputError(
                f"{self.path} holds a run of {old['recipe']}, not of {recipe}. "
                "Pass another --output-dir."
            )
        self.check(settings, inputs)
        if not self.writer:
            return
        config = {
            "format_version": FORMAT_VERSION,
            "recipe": recipe,
            "flags": dict(flags),
            "settings": settings.flat(),
            "inputs": {**(old["inputs"] if old else {}), **inputs},
            "versions": _versions(),
        }
        with self._writing("config.json"):
            storage.recover(self.path)
        self.write_json("config.json", config)
        self._log.open(self.path / "train.log")

    def clear(self, more: Iterable[str] = ()) -> None:
        """Deletes what a run wrote here, with `more` of its recipe's own, and no other file."""
        if self.writer and read_config(str(self.path)) is not None:
            for name in (*more, *_RUN_FILES):
                with self._writing(name):
                    storage.delete(self.path / name)

    def read_json(self, name: str) -> Any | None:
        """What `write_json` wrote, or None."""
        with storage.reporting(f"read {self.path / name}"):
            content = storage.read(self.path / name)
        try:
            return None if content is None else json.loads(content)
        except ValueError as error:
            raise InputError(
                f"{self.path / name} is damaged ({error}). Delete it and run the command again."
            ) from None

    def write_json(self, name: str, value: Any) -> None:
        """Writes a JSON file, whole or not at all."""
        self._write(name, [to_json(value, indent=2)])

    def write_jsonl(self, name: str, rows: Iterable[Any]) -> None:
        """Writes a JSON Lines file, whole or not at all."""
        self._write(name, map(to_json, rows))

    def write_text(self, name: str, text: str) -> None:
        """Writes a text file, whole or not at all."""
        self._write(name, [text])

    @contextmanager
    def replacing(self, name: str) -> Iterator[pathlib.Path]:
        """Yields an empty local folder, which replaces `name/` if the block succeeds."""
        if self.writer:
            with self._writing(name), storage.replacing(self.path / name) as folder:
                yield folder
        else:
            with tempfile.TemporaryDirectory(prefix="kcode-") as discarded:
                yield pathlib.Path(discarded)

    def metrics(self, resume_step: int) -> MetricsLog:
        """Opens `metrics.jsonl` and `tensorboard/`, without the steps after `resume_step`."""
        if not self.writer:
            return MetricsLog(None, resume_step)

        def before_flush() -> None:
            with self._writing("train.log"):
                self._log.save()

        with self._writing("metrics.jsonl"):
            return self._stack.enter_context(MetricsLog(self.path, resume_step, before_flush))

    def _write(self, name: str, lines: Iterable[str]) -> None:
        if self.writer:
            content = "".join(f"{line}\n" for line in lines).encode()
            with self._writing(name):
                storage.write(self.path / name, content)

    @contextmanager
    def _writing(self, name: str) -> Iterator[None]:
        with storage.reporting(f"write {self.path / name}"):
            self._lock.check()
            yield

    def _refuse_if_foreign(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Pass a folder as --output-dir.")
        # Listed first: a run that is starting here writes its config before anything else.
        names = storage.names(self.path)
        others = [name for name in names if name not in self._spare and not CLAIM.fullmatch(name)]
        if read_config(str(self.path)) is None and others:
            raise InputError(
                f"{self.path} is not a run folder, and holds files that a run could overwrite, "
                f"such as {others[0]}. Pass a new or empty folder as --output-dir."
            )

    def _create(self, stack: ExitStack) -> None:
        """Makes the folder and its parents, and removes on exit those that are still empty."""
        if not storage.is_remote(self.path):
            local = pathlib.Path(self.path)
            for folder in (*reversed(local.parents), local):
                if not folder.exists():
                    stack.callback(_remove_if_empty, folder)
        self.path.mkdir(parents=True, exist_ok=True)


@contextmanager
def _copying_messages() -> Iterator[TextLog]:
    logger, log = logging.getLogger("kcode"), TextLog()
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(log)
    try:
        yield log
    finally:
        logger.removeHandler(log)
        logger.setLevel(level)
        log.save()


def _remove_if_empty(folder: pathlib.Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return None if field.default is dataclasses.MISSING else field.default


def _stored(value: Any) -> Any:
    """A value as it comes back from `config.json`, where a tuple is a list."""
    return json.loads(to_json(value))


def _shown(value: Any) -> str:
    return "unset" if value is None else to_json(value)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):  # kcode may run from a clone.
            versions[name] = importlib.metadata.version(name)
    return versions
