"""Labels from the user: a table of earlier measurements, or a command that makes new ones."""

import hashlib
import json
import math
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from kcode.data.records import Record, read_records
from kcode.errors import InputError
from kcode.metrics.features import GREWE_COUNTS, Features, distance, with_ratios
from kcode.tasks.kernel_synthesis.active.labeller import Labeller, Labels
from kcode.tasks.kernel_synthesis.active.task import CPU, GPU, Example, Kernel, faster
from kcode.training.fingerprints.code import read_script

_LABELS = {"cpu": CPU, "0": CPU, "gpu": GPU, "1": GPU}
_SCRIPTS = (".py", ".sh", ".bash", ".pl", ".rb", ".js", ".r", ".jl", ".lua")
_LARGEST = 2**62  # SQLite holds it as an integer, and a decision tree as a float32.


class Table(Labeller):
    """A table cannot hold a kernel that is yet to be written, so its nearest one stands in.

    The examples are that one's own rows, so no measurement is credited to another kernel.
    """

    def __init__(self, path: Path) -> None:
        self._rows: dict[str, list[Example]] = {}
        timed: set[bool] = set()
        for record in read_records(path):
            features = with_ratios({name: _whole(record, name) for name in GREWE_COUNTS})
            example = _example(record, features, _whole(record, "local_size", "wgsize"))
            timed.add(example.cpu_ns is not None)
            if len(timed) > 1:
                raise record.error("only some rows have times; give them in all rows or in none.")
            self._rows.setdefault(json.dumps(features), []).append(example)
        if len(self._rows) < 3:
            raise InputError(
                f"{path} has {len(self._rows)} kernels with different features; give at least 3."
            )
        self._kernels = [Kernel(text, rows[0].features) for text, rows in self._rows.items()]
        self.description = f"the table {path}, whose nearest kernel stands in for a generated one"
        digest = hashlib.sha256(repr(self._rows).encode()).hexdigest()
        self.identity = {"kind": "table", "measured": True in timed, "sha256": digest}

    def label(self, kernel: Kernel, local_size: int, global_sizes: Sequence[int]) -> Labels:
        nearest = min(self._kernels, key=lambda own: distance(own.features, kernel.features))
        return Labels(self._rows[nearest.text])

    def starting_kernels(self, corpus: Sequence[Sequence[Kernel]]) -> Sequence[Sequence[Kernel]]:
        return [self._kernels]


class Command(Labeller):
    """It is split into words and started without a shell. The kernel goes to its input as JSON."""

    def __init__(self, command: str, seconds: float) -> None:
        try:
            self._words, self._seconds = shlex.split(command), seconds
        except ValueError as error:
            raise InputError(f"--label-command cannot be split ({error}).") from None
        if not self._words or not shutil.which(self._words[0]):
            raise InputError(
                "--label-command does not start with a program; give its path. "
                "No shell reads the command."
            )
        # Its arguments may hold a token.
        self.description = f"the command `{Path(self._words[0]).name}`"
        self.identity = {"kind": "command", "command": command}
        if script := _script(self._words):
            self.identity["script"] = read_script(script)

    def label(self, kernel: Kernel, local_size: int, global_sizes: Sequence[int]) -> Labels:
        sizes = {"local_size": local_size, "global_sizes": list(global_sizes)}
        request = json.dumps({"source": kernel.text, "features": kernel.features, **sizes}) + "\n"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "output")
            try:
                with path.open("wb") as output:
                    subprocess.run(
                        self._words,
                        input=request.encode(),
                        stdout=output,
                        timeout=self._seconds,
                        check=True,
                    )
                return _answered(read_records(path), kernel.features, local_size)
            except subprocess.TimeoutExpired:
                return Labels((), f"timeout: the command took more than {self._seconds:g} s")
            except subprocess.CalledProcessError as error:
                raise InputError(
                    f"--label-command ended with status {error.returncode}. To reject a kernel, "
                    'it must print {"error": "WHY"} and exit with 0.'
                ) from None
            except OSError as error:
                raise InputError(f"--label-command did not start: {error}.") from None
            except InputError as error:
                where = "The output of --label-command"
                raise InputError(str(error).replace(str(path), where)) from None


def _script(words: Sequence[str]) -> Path | None:
    """The script that a command runs. Another file that it names may be one that it writes."""
    for word in words[1:]:
        if word.lower().endswith(_SCRIPTS) and os.path.isfile(word) and os.access(word, os.R_OK):
            return Path(word)
    program = Path(str(shutil.which(words[0])))
    # One that is found on the PATH is an installed tool, which may be upgraded.
    if os.sep in words[0] and os.access(program, os.R_OK):
        with program.open("rb") as file:
            return program if file.read(2) == b"#!" else None
    return None


def _answered(records: Iterable[Record], features: Features, local_size: int) -> Labels:
    errors, examples = [], []
    for record in records:
        if record.get("error"):
            errors.append(str(record.get("error")))
        else:
            examples.append(_example(record, features, local_size))
    if not errors and not examples:
        raise InputError('--label-command printed nothing; print labels, or {"error": "WHY"}.')
    return Labels(examples, "".join(errors[:1]))


def _example(record: Record, features: Features, local_size: int) -> Example:
    moved = _whole(record, "bytes", "transfer")
    size = _whole(record, "global_size") if record.has("global_size") else None
    if record.has("cpu_ns") or record.has("gpu_ns"):
        cpu, gpu = _number(record, "cpu_ns"), _number(record, "gpu_ns")
        if not cpu or not gpu:
            raise record.error("a time is 0; give both `cpu_ns` and `gpu_ns` above 0.")
        return Example(features, moved, local_size, faster(cpu, gpu), size, cpu, gpu)
    if not record.has("label"):
        raise record.error("there is no label; add `cpu_ns` and `gpu_ns`, or else `label`.")
    if (label := _LABELS.get(record.key("label").lower())) is None:
        raise record.error(f"`label` is {record.get('label')!r}; use CPU or GPU.")
    return Example(features, moved, local_size, label, size)


def _number(record: Record, *names: str) -> float:
    value = record.require(*names)
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 <= number < _LARGEST:
        raise record.error(f"`{names[0]}` is {value!r}; give a plain number, 0 or more.")
    return number


def _whole(record: Record, *names: str) -> int:
    if not (number := _number(record, *names)).is_integer():
        raise record.error(f"`{names[0]}` is {number}; give a whole number.")
    return int(number)
