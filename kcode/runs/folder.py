"""The folder that holds a run: its config, lock, logs and results. Imports no JAX."""

import importlib.metadata
import json
import logging
import os
import pathlib
import platform
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from types import MappingProxyType
from typing import Any, Self

from kcode.config.settings import Settings, flag
from kcode.errors import InputError, KcodeError
from kcode.execution.settings import USUAL
from kcode.runs import storage
from kcode.runs.checkpoints import checkpoint_folder
from kcode.runs.lock import CLAIM, Lock
from kcode.runs.logs import MetricsLog, TextLog, own_event_files, to_json
from kcode.runs.outputs import MANIFEST, Outputs

FORMAT_VERSION = 1
SCORED_TASKS = "scored_tasks.jsonl"
ATTEMPTS, VERIFIED = "attempts", "verified.jsonl"

_LIBRARIES = ("kcode", "jax", "jaxlib", "keras", "numpy", "optax", "orbax-checkpoint", "tokenizers")
_RUN_FILES = (
    *("checkpoints", "model", "metrics.jsonl", "tensorboard", "results.json", "samples.jsonl"),
    *("adapter", "baseline.json", "evaluations", "report.html", "train.log", "config.json"),
    *("trained_on.json", "replies", SCORED_TASKS, ATTEMPTS, VERIFIED),
)
# These grow or change in place, and are a run's by their names: it starts in an empty folder.
_LOGS = ("metrics.jsonl", "train.log")
_SIGNS_OF_AN_END = ("results.json", "model/model.safetensors", "model/model.safetensors.index.json")
_OUTDATED = "results_outdated"
# Settings that no result depends on.
_PLACES = {"output_dir", "cache_dir", "json", "keep_checkpoints", "save_steps", "save_minutes"}
_CONFIG_TYPES = {"format_version": int, "recipe": str, "settings": dict, "inputs": dict}
# A folder that holds only these may become a run's: the system, `evaluate`, or a run that was
# killed at its start left them.
_LEFTOVERS = {
    *("evaluations", "replies"),
    *(MANIFEST, f".{MANIFEST}.partial", f".{MANIFEST}.ready"),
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


def run_folder_of(model: str) -> str | None:
    """Where the run of a local model would be: the folder itself, or the parent of `model/`."""
    path = os.path.normpath(os.path.expanduser(model))
    if not model or not os.path.isdir(path):
        return None
    parent, name = os.path.split(path)
    return (parent or ".") if name == "model" else path


def checked_config(config: dict[str, Any], file: str, way_out: str) -> dict[str, Any]:
    """Refuses the content of a run's `config.json` if it is damaged, or too new."""
    version = config.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{file} is of a run of format {version}, and this kcode reads up to format "
            f"{FORMAT_VERSION}. Upgrade kcode, or use another folder."
        )
    for key, kind in _CONFIG_TYPES.items():
        if not isinstance(config.get(key), kind):
            raise InputError(f"{file} is damaged (it has no valid {key!r}). {way_out}")
    return config


def other_files(path: str) -> list[str]:
    """What a folder holds that no run would write over."""
    with storage.reporting(f"use the run folder {path}"):
        names = storage.names(storage.as_path(path))
    return [name for name in names if name not in _RUN_FILES]


class RunFolder:
    """A run's folder, locked for the length of a `with` block.

    Nothing but the lock is written before `start`. On a host that is not the `writer`, no lock is
    taken and every write does nothing. A folder that holds no run may still hold the `spare` files.

    Attributes:
        is_repeat: whether the folder already has this very command's results. Then only files that
            are missing are written.
    """

    def __init__(self, path: str, *, writer: bool = True, spare: Iterable[str] = ()) -> None:
        self.path = storage.as_path(path)
        self.checkpoints_path = self.path / "checkpoints"
        self.writer, self._spare = writer, {*_LEFTOVERS, *spare}
        self.is_repeat = self._has_new_results = False

    def __enter__(self) -> Self:
        with ExitStack() as stack, storage.reporting(f"use the run folder {self.path}"):
            # Another host may look while the writer is filling a new folder, so only that judges.
            if self.writer:
                self._refuse_if_foreign()
                self._create(stack)
                self._lock = Lock(self.path)
                stack.callback(self._lock.release)
                self._lock.acquire()
                self.outputs = Outputs(self.path)
                self.outputs.refuse_links("config.json", "checkpoints", "tensorboard", *_LOGS)
                if (self._spare - _LEFTOVERS).intersection(storage.names(self.path)):
                    self.outputs.claim()  # They may be the user's, whatever joins them.
                self._log = stack.enter_context(_copying_messages())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            with self._stack:
                if self.writer and error is not None:
                    reason = f"Stopped by {type(error).__name__}: {error}"
                    self._log.handle(logging.makeLogRecord({"msg": reason, "levelname": "ERROR"}))
                elif self._has_new_results:  # And by now the report and all else made of them.
                    config = read_config(str(self.path)) or {}
                    if config.pop(_OUTDATED, None):
                        self._write_config(config)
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
            old = config["settings"].get(field.name, field.default)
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
                f"--output-dir to start a new run. There, --model {self.path} starts from the "
                "model that this one has exported."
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
            for name in {*_RUN_FILES, *self.outputs.names()}:
                storage.recover(self.path / name)
            if old and (self.path / "results.json").exists():
                was, now = _with_limits(old["settings"]), _with_limits(_stored(config["settings"]))
                changed = (was[name] != now[name] for name in (was.keys() & now.keys()) - _PLACES)
                config |= {_OUTDATED: True} if _OUTDATED in old or any(changed) else {}
        self._write_config(config)
        self.outputs.claim()
        self._log.open(self.path / "train.log")

    def record_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Adds to those that `start` recorded, or replaces some."""
        if self.writer and (config := read_config(str(self.path))):
            self._write_config(config | {"inputs": config["inputs"] | dict(inputs)})

    def require_unfinished(self) -> None:
        """For a run that has no checkpoint, and so would train from the beginning."""
        with storage.reporting(f"read {self.path}"):
            is_finished = any((self.path / name).exists() for name in _SIGNS_OF_AN_END)
        if is_finished:
            raise InputError(
                f"{self.path} holds a finished run that has no whole checkpoint left, and training "
                f"again would replace its model. Give --model {self.path} to `evaluate` it, or "
                "with another --output-dir to train on from it."
            )

    def end_training(self, step: int) -> None:
        """Notes whether the results in the folder are of this step and these settings."""
        if self.writer and (config := read_config(str(self.path))) and _OUTDATED not in config:
            results = self.read_json("results.json")
            self.is_repeat = isinstance(results, dict) and results.get("steps") == step
            if results and not self.is_repeat:
                self._write_config(config | {_OUTDATED: True})

    def write_results(self, results: Mapping[str, Any]) -> None:
        """Comes after the model and the samples, since it says that they are whole."""
        self.write_json("results.json", results)
        self._has_new_results = self.writer

    def clear(self) -> None:
        """Deletes what a run wrote here, and no other file."""
        if not self.writer or read_config(str(self.path)) is None:
            return
        with self._writing(""):
            for name in _SIGNS_OF_AN_END:
                if storage.is_taken(self.path / name) and not self.outputs.is_own(name):
                    raise InputError(f"{self.path / name} is not as kcode wrote it. Move it first.")
            for name in self.outputs.names():
                if not name.startswith("checkpoints/"):
                    self.outputs.delete(name)
            for name in filter(str.isdecimal, storage.names(self.checkpoints_path)):
                checkpoint_folder.discard(self.checkpoints_path / name)
            storage.remove_if_empty(self.checkpoints_path)
            # The config comes last, so that a folder which is half cleared is still a run's.
            logs = (self.path / name for name in (*_LOGS, "config.json"))
            for path in (*own_event_files(self.path / "tensorboard"), *logs):
                storage.delete_file(path, up_to=self.path)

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

    def write_page(self, name: str, text: str) -> None:
        """Writes a text for people to read, unless the user has one of their own by that name."""
        self._write(name, [text], optional=True)

    @contextmanager
    def replacing(self, name: str) -> Iterator[pathlib.Path]:
        """Yields an empty local folder, whose files replace kcode's in `name/` if all goes well."""
        with ExitStack() as stack:
            if self.writer:
                stack.enter_context(self._writing(name))
            if self.writer and not (self.is_repeat and self.outputs.has_all(name)):
                yield stack.enter_context(self.outputs.replacing(name, only_missing=self.is_repeat))
            else:
                yield pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory("", "kcode-")))

    def metrics(self, resume_step: int) -> MetricsLog:
        """Opens `metrics.jsonl` and `tensorboard/`, without the steps after `resume_step`."""
        if not self.writer:
            return MetricsLog(None, resume_step)

        def before_flush() -> None:
            with self._writing("train.log"):
                self._log.save()

        with self._writing("metrics.jsonl"):
            return self._stack.enter_context(MetricsLog(self.path, resume_step, before_flush))

    def _write(self, name: str, lines: Iterable[str], optional: bool = False) -> None:
        if self.writer:
            with self._writing(name):
                if not (self.is_repeat and storage.is_taken(self.path / name)):
                    content = "".join(f"{line}\n" for line in lines).encode()
                    self.outputs.write(name, content, optional=optional)

    def _write_config(self, config: Mapping[str, Any]) -> None:
        path, content = self.path / "config.json", f"{to_json(config, indent=2)}\n".encode()
        with self._writing("config.json"):
            if storage.read(path) != content:
                storage.write(path, content)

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
            for folder in (*reversed(self.path.parents), self.path):
                if not folder.exists():
                    stack.callback(storage.remove_if_empty, folder)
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


def _with_limits(settings: dict[str, Any]) -> dict[str, Any]:
    """A run may have recorded the sandbox's usual limits as numbers, or as unset."""
    usual = {"timeout": USUAL.seconds, "memory_mb": USUAL.memory_mb}
    return settings | {name: settings.get(name) or value for name, value in usual.items()}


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
