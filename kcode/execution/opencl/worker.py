"""The process in which libclang and clang read kernels. `toolchain.py` is the other side.

Both compilers see a file system that holds the prelude and the request's own files, and nothing
else. So no spelling of an `#include` reaches beyond what was sent.
"""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcode.execution.opencl import grewe, tree
from kcode.execution.opencl.lexer import lex
from kcode.execution.opencl.prelude import FLAGS, prelude
from kcode.execution.opencl.tree import Rejected
from kcode.metrics.features import GREWE_COUNTS

_ROOT, _PRELUDE = "/corpus", "/prelude.h"
_C_FLAGS = ("-x", "c", "-std=gnu11", "-w")
_MEMORY_BYTES, _OUTPUT_BYTES = 3 << 30, 32 << 20
_ORPHAN_SECONDS = 120  # A compiler that hangs after kcode was killed ends so.
_ERROR = re.compile(r"^(?:(.*?):(\d+):\d+: )?(?:fatal )?error: (.*)", re.MULTILINE)


class Compilers:
    """Answers requests, with `folder` for its files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / "prelude.h").write_text(prelude())
        self._bare = self._showing({}, "bare.json")

    def answer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """`job` is preprocess or measure. `text` lies at `path`, among `headers`."""
        path, text = f"{_ROOT}/{request['path']}", request["text"]
        files = {f"{_ROOT}/{name}": t for name, t in request["headers"].items()}
        is_c = request.get("is_c", False)
        if request["job"] == "preprocess":  # Without the prelude, so that its names stay.
            flags = [*(_C_FLAGS if is_c else FLAGS), *self._showing(files | {path: text})]
            return {"text": self._clang(request["clang"], path, [*flags, "-E", "-P"])}

        flags = [*_C_FLAGS, *self._bare] if is_c else self.flags(files)
        unit = tree.parse(path, text, [*(f for f in flags if f != "-w"), *tree.WARNINGS])
        found, kernels = list(grewe.kernel_features(unit)), dict[str, dict[str, Any]]()
        for number, (function, features, _) in enumerate(found):
            overloads = sum(other.spelling == function.spelling for other, *_ in found[:number])
            kernels[function.spelling + f"-{overloads}" * bool(overloads)] = {"grewe": features}
        if request.get("clang") and kernels:
            flags = [*self.flags(files | {path: text}), "-O1", "-emit-llvm", "-S"]
            symbols = [function.mangled_name for function, *_ in found]
            in_ir = self._ir_features(request["clang"], path, flags, symbols)
            for spaces, symbol in zip(kernels.values(), symbols, strict=True):
                spaces.update(in_ir[symbol])
        if not request.get("rename"):
            return {"kernels": kernels}
        reply: dict[str, Any] = {"kernels": kernels, "tokens": tree.renamed(unit, lex(text))}
        reply |= {"writes": tree.writes_memory(unit), "warning": tree.warning(unit)}
        if request.get("locate") and found:
            places = tree.places_of(lex(text))
            reply["counted"] = [
                (places[node.location.offset], GREWE_COUNTS.index(name), int(amount))
                for node, name, amount in found[0][2]
                if node.location.offset in places
            ]
        return reply

    def _ir_features(
        self, clang: str, path: str, flags: list[str], symbols: list[str]
    ) -> dict[str, dict[str, dict[str, float]]]:
        """C99 emits no `inline` function, and GNU's rules no `extern inline` one."""
        from kcode.execution.opencl import ir  # llvmlite is slow to load.

        found: dict[str, dict[str, dict[str, float]]] = {}
        for rules in [], ["-fgnu89-inline"]:
            if absent := [symbol for symbol in symbols if symbol not in found]:
                found |= ir.kernel_features(self._clang(clang, path, flags + rules), absent)
        for symbol in (symbol for symbol in symbols if symbol not in found):
            raise Rejected(f"clang emits no code for '{symbol}'")
        return found

    def flags(self, files: Mapping[str, str]) -> list[str]:
        """For OpenCL among these files, until the next call."""
        return [*FLAGS, "-include", _PRELUDE, *(self._showing(files) if files else self._bare)]

    def _showing(self, files: Mapping[str, str], name: str = "files.json") -> list[str]:
        """The flags that show a compiler these files, the prelude, and no other."""
        places = {_PRELUDE: self._folder / "prelude.h"}
        for number, (path, text) in enumerate(files.items()):
            places[path] = self._folder / str(number)
            places[path].write_text(text, "utf-8")
        roots = [
            {"type": "file", "name": k, "external-contents": str(v)} for k, v in places.items()
        ]
        overlay = {"version": 0, "fallthrough": False, "use-external-names": False, "roots": roots}
        (self._folder / name).write_text(json.dumps(overlay, ensure_ascii=False), "utf-8")
        return ["-ivfsoverlay", str(self._folder / name), "-nostdinc", "-I", _ROOT]

    def _clang(self, program: str, path: str, flags: list[str]) -> str:
        with (self._folder / "output").open("w+", encoding="utf-8", errors="replace") as output:
            command = [program, *flags, "-fno-crash-diagnostics", "-include", path, "-o-", "-"]
            ended = subprocess.run(
                command,
                input=b"",
                stdout=output,
                stderr=subprocess.PIPE,
                timeout=_ORPHAN_SECONDS / 2,
            )
            if error := _ERROR.search(ended.stderr.decode(errors="replace")):
                file, line, said = error.groups()
                raise Rejected(tree.located(said, file, line, path) if line else said)
            if ended.returncode:
                raise Rejected("the compiler crashed")
            output.seek(0)
            return output.read()


def serve(folder: Path) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # kcode decides when its workers end.
    limits = {resource.RLIMIT_AS: _MEMORY_BYTES, resource.RLIMIT_FSIZE: _OUTPUT_BYTES}
    for kind, most in (limits | {resource.RLIMIT_CORE: 0}).items():
        with contextlib.suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(kind, (most, most))
    folder.mkdir(0o700)
    try:
        compilers = Compilers(folder)
        print("{}", flush=True)
        for line in sys.stdin:
            signal.alarm(_ORPHAN_SECONDS)
            try:
                reply = compilers.answer(json.loads(line))
            except Rejected as error:
                reply = {"error": str(error)[:300], "last": "crashed" in str(error)}
            signal.alarm(0)
            print(json.dumps(reply), flush=True)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    os.environ["LIBCLANG_NOTHREADS"] = "1"  # It would start a thread for each text.
    serve(Path(sys.argv[-1]))
