"""Compiles and measures OpenCL C in supervised workers, so that a bad text costs only itself."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Self, TypeVar

import kcode
from kcode.errors import InputError
from kcode.execution.pool import Job, Message, Pool, WorkerLost

Result = TypeVar("Result")

GREWE_RULES = "BenchPress rules 1"
PATIENCE_SECONDS = 20
_OLDEST_CLANG = 13  # The first with -cl-no-stdinc.
_INSTALL = "`apt install clang` or `conda install -c conda-forge clang`, or name one with --clang"


class Source(NamedTuple):
    """A file's text, its path inside its corpus, and the files there that it may include."""

    text: str
    path: str = "kernel.cl"
    headers: Mapping[str, str] = MappingProxyType({})


class Report(NamedTuple):
    """Each kernel's features by space, or else why the text does not compile.

    Given tokens, it has them with names in order of declaration, says if they write to memory,
    and has any `warning` of code that is undefined or idle.
    If asked to locate them, `counted` has each occurrence of Grewe's counts in the first kernel:
    its token's place, its feature's among the six, and how much it adds.
    """

    kernels: Mapping[str, Mapping[str, dict[str, float]]]
    error: str = ""
    tokens: Sequence[str] = ()
    writes: bool = False
    counted: Sequence[Sequence[int]] = ()
    warning: str = ""

    @property
    def features(self) -> Mapping[str, dict[str, float]]:
        """The first kernel's, or none."""
        return next(iter(self.kernels.values()), {})


class Toolchain:
    """A context manager. Its jobs are generators, so that a caller can chain them.

    Args:
        workers: how many texts are read at once.
        clang: the program that preprocesses and makes IR. It is looked for only when needed.
    """

    def __init__(self, workers: int, clang: str | None = None) -> None:
        require("clang", "Compiling OpenCL")
        self._clang_name = clang or "clang"
        kept = {k: os.environ[k] for k in ("PATH", "LD_LIBRARY_PATH") if k in os.environ}
        paths = [str(Path(kcode.__file__).parents[1]), *filter(None, sys.path)]
        environment = kept | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUTF8": "1"}
        command = [sys.executable, "-m", "kcode.execution.opencl.worker"]
        self._pool = Pool(command, environment, workers, PATIENCE_SECONDS)

    def __enter__(self) -> Self:
        try:
            self._pool.start()
        except WorkerLost as error:
            raise InputError(f"libclang did not start ({error}); install it again.") from None
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.close()

    def run(
        self, jobs: Sequence[Job[Result]], on_result: Callable[[int, Result], None] | None = None
    ) -> list[Result]:
        return self._pool.run(jobs, on_result)

    def measure(self, texts: Sequence[str], spaces: Collection[str] = ()) -> list[Report]:
        return self.run([self.measuring(Source(text), spaces) for text in texts])

    def measuring(self, source: Source, spaces: Collection[str] = (), **how: bool) -> Job[Report]:
        """Grewe's features always, and both spaces of IR if either is among `spaces`."""
        clang = self.clang[0] if set(spaces) - {"grewe"} else None
        reply = yield from _asking("measure", source, clang=clang, **how)
        if "error" in reply or not (reply["kernels"] or how.get("is_c")):
            return Report({}, reply.get("error", "it defines no kernel"))
        return Report(**reply)

    def renaming(
        self,
        tokens: Sequence[str],
        spaces: Collection[str] = (),
        is_c: bool = False,
        locate: bool = False,
    ) -> Job[Report]:
        """The same of tokens, which are renamed too. Plain C need not define a kernel."""
        return self.measuring(
            Source(" ".join(tokens)), spaces, rename=True, is_c=is_c, locate=locate
        )

    def preprocessing(self, source: Source, is_c: bool = False) -> Job[Message]:
        """The `text` without macros, or an `error`."""
        return _asking("preprocess", source, clang=self.clang[0], is_c=is_c)

    def version(self, space: str) -> str:
        """What a space's counts depend on. Asking is how to check early that it can be had."""
        if space == "grewe":
            return GREWE_RULES
        require("llvmlite", f"The {space} space")
        return f"LLVM {self.clang[1]}"

    @functools.cached_property
    def clang(self) -> tuple[str, str]:
        """Its path and version."""
        name = self._clang_name
        if not (path := shutil.which(os.path.expanduser(name))):
            raise InputError(
                f"There is no program {name}, which preprocesses files and makes the IR for "
                f"instcount and autophase. Install it with {_INSTALL}."
            )
        said = subprocess.run([path, "--version"], capture_output=True, stdin=subprocess.DEVNULL)
        found = re.search(rb"clang version ((\d+)[\d.]*)", said.stdout)
        if not found or int(found[2]) < _OLDEST_CLANG:
            raise InputError(
                f"{path} is not Clang {_OLDEST_CLANG} or later. Get one with {_INSTALL}."
            )
        return os.path.abspath(path), found[1].decode()


def require(module: str, purpose: str) -> None:
    """Refuses to go on without a module of the `opencl` extra."""
    if importlib.util.find_spec(module) is None:
        raise InputError(f'{purpose} needs the module {module}: `pip install -e ".[opencl]"`.')


def _asking(job: str, source: Source, **more: object) -> Job[Message]:
    text, path, headers = source
    try:
        return (yield {"job": job, "text": text, "path": path, "headers": dict(headers), **more})
    except WorkerLost as error:
        return {"error": f"the compiler crashed or hung ({error})"}
