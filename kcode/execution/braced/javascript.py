"""JavaScript: in a new Node.js for each program, `harness.js` loads it and runs its tests."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kcode.errors import InputError
from kcode.execution.braced.reports import Failure
from kcode.execution.braced.runner import Build, Runner, encoded, source_of
from kcode.execution.braced.source import words
from kcode.execution.pool import Message
from kcode.execution.program import Program, Verdict
from kcode.execution.settings import SandboxSettings

_HARNESS = Path(__file__).with_name("harness.js").read_text()
_OWN_MB = 1536  # Of address space beside the heap, most of which V8 reserves and never touches.
_DEBIAN = "/usr/share/nodejs"  # Its packages, and the parts of its own Node.js that are shared.
_ABOUT = """JSON.stringify([
    process.execPath, process.versions.node, require.resolve.paths("lodash")
])"""
_LODASH = re.compile(r"""require\(\s*["']lodash["']\s*\)""")
_UNCAUGHT = re.compile(r"^(\w*Error\b.*)((?:\n +at .*)*)", re.MULTILINE)


class JavaScript(Runner):
    """The `node` on `PATH`."""

    install = (
        "install Node.js 18 or later (`apt install nodejs`, `conda install -c conda-forge nodejs` "
        "or https://nodejs.org), and put `node` on PATH"
    )
    trial = Program("const f = () => 1", tests=("assert(f() > 0)",), language="javascript")

    def __init__(self, settings: SandboxSettings, cleanup: contextlib.ExitStack) -> None:
        super().__init__(settings, cleanup)
        node, version, folders = self._about()
        if int(version.split(".")[0]) < 18:
            raise InputError(f"{node} is Node.js {version}; {self.install}.")
        library = Path(node).parent.with_name("lib")
        folders += [str(library / "node_modules"), _DEBIAN]
        places = [Path(folder, "lodash") for folder in folders]
        self._lodash = next((str(place.resolve()) for place in places if place.is_dir()), "")
        self.found = f"Node.js {version} at {node}, " + (
            f"with lodash in {self._lodash}" if self._lodash else "without lodash"
        )
        options = ["--single-threaded", "--v8-pool-size=1", "--random-seed=1"]
        heap = f"--max-old-space-size={settings.limits.memory_mb}"
        self._command = [node, *options, heap, ".run.js"]
        self._pool = self._launchers(
            settings,
            paths=[_DEBIAN, *filter(None, [self._lodash]), *map(str, library.glob("*.so*"))],
            environment={
                "NODE_PATH": os.path.dirname(self._lodash),
                "OPENSSL_CONF": os.devnull,
                "MALLOC_ARENA_MAX": "1",
            },
            programs=[node],
            tools=[],
            own_mb=_OWN_MB,
            soft_limits={"RLIMIT_STACK": 8 << 20},
        )

    def require_packages(self, programs: Sequence[Program]) -> None:
        sources = (each for one in programs for each in (one.prelude, one.setup, *one.tests))
        if not self._lodash and any(map(_LODASH.search, sources)):
            raise InputError(
                "These JavaScript tasks need lodash; install it with `apt install node-lodash`, "
                "with `npm install --global lodash`, or with `npm install lodash` in this folder."
            )

    def build(self, builds: Sequence[Build]) -> list[Message | Failure]:
        return [self._request(build) for build in builds]

    def explained(self, errors: str) -> Failure | None:
        if "heap out of memory" in errors or "Array buffer allocation failed" in errors:
            return Failure(Verdict.OUT_OF_MEMORY, "")
        if uncaught := _UNCAUGHT.findall(errors):
            text, frames = uncaught[-1]
            line = re.search(r"solution\.js:(\d+)", frames)
            return Failure(Verdict.ERROR, text + (f" (line {line[1]})" if line else ""))
        return None

    def _request(self, build: Build) -> Message:
        program, tests = build
        files = {
            ".run.js": _HARNESS,
            "solution.js": source_of(program),
            ".prelude": program.prelude,
        }
        request = {
            "command": self._command,
            "files": encoded(files),
        }
        if not tests:
            return request
        sources = [test.plain.call if test.plain else test.source for test in tests]
        callees = words(" ".join(test.plain.callee for test in tests if test.plain))
        job = {
            "setup": program.setup,
            "tests": [
                {"source": source, "isPlain": bool(test.plain), "token": test.token}
                for test, source in zip(tests, sources, strict=True)
            ],
            "words": sorted(words("\n".join([program.setup, *sources]))),
            "names": [*program.names, *callees],
        }
        return request | {"command": [*self._command, "tests"], "stdin": json.dumps(job)}

    def _about(self) -> tuple[str, str, list[str]]:
        """Node's own file, behind any version manager, and where it looks for packages."""
        if not (node := shutil.which("node")):
            raise InputError(f"There is no node on PATH; {self.install}.")
        try:
            said = subprocess.run([node, "-p", _ABOUT], capture_output=True, timeout=120, input=b"")
            path, version, folders = json.loads(said.stdout)
        except (OSError, ValueError, subprocess.TimeoutExpired):
            raise InputError(f"{node} does not run; {self.install}.") from None
        return path, version, folders
