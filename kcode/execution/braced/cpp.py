"""C++: a confined `g++` builds the program and its tests as one file, and a second pool runs it.

The compiler is confined because source can read files (`#include`, `.incbin`) and can ask for any
amount of work.
"""

import contextlib
import dataclasses
import hashlib
import os
import re
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kcode.errors import InputError
from kcode.execution.braced.reports import Failure, Test, one_line
from kcode.execution.braced.runner import Build, Runner, source_of
from kcode.execution.braced.source import blanked, closing_brace, words
from kcode.execution.pool import Job, Message, WorkerLost
from kcode.execution.program import Program, Verdict
from kcode.execution.settings import SandboxSettings
from kcode.machine.cache import default_cache_dir

_HARNESS = Path(__file__).with_name("harness.h").read_text()
_COMPILER_SECONDS, _COMPILER_MB = 20, 2048
_WAITING_SECONDS = 300  # g++ itself only waits for its tools, whose CPU time the kernel limits.
_STACK_BYTES = 64 << 20
_FLAGS = ("-std=gnu++17", "-pthread", "-w", "-fdiagnostics-color=never", "-fmax-errors=1")
_EVERYTHING = "bits/stdc++.h"
_TOOLS = ("cc1plus", "as", "collect2", "ld")

_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include\b.*", re.MULTILINE)
_MAIN = re.compile(r"\bint\s+main\s*\(\s*(?:void\s*)?(\))?")
_SPLICE = re.compile(r"\\[ \t\f\v\0]*(?:\r\n?|\n)")
_GAP = r"[ \t\f\v\0]"
_NOT_MACROS = "and and_eq bitand bitor compl defined not not_eq or or_eq xor xor_eq"
_ERROR = re.compile(r"^(.*?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)", re.MULTILINE | re.IGNORECASE)
_THROWN = re.compile(
    r"terminate called after throwing an instance of '(.*)'(?:\n +what\(\): (.*))?"
)

# Declared beside the tests, these hide the program's overloads for types that are not its own.
_OPERATORS = ("==", "!=", "<", "<=", ">", ">=")
_FUNCTIONS = ("abs", "fabs", "equal", "sort", "max", "min")


class Cpp(Runner):
    """The `g++` on `PATH`."""

    install = (
        "install GCC 9 or later (`apt install g++` or `conda install -c conda-forge gxx`), and put "
        "`g++` on PATH"
    )
    trial = Program("int f() { return 1; }", tests=("assert(f() > 0);",), language="cpp")

    def __init__(self, settings: SandboxSettings, cleanup: contextlib.ExitStack) -> None:
        super().__init__(settings, cleanup)
        if not (gxx := shutil.which("g++")):
            raise InputError(f"There is no g++ on PATH; {self.install}.")
        self._gxx = os.path.abspath(gxx)
        about = self._ask("-v", "-E", "-xc++", os.devnull).stderr
        said = dict(re.findall(r"^(COLLECT_GCC|LIBRARY_PATH|gcc version)[= ](\S+)", about, re.M))
        if len(said) < 3:
            raise InputError(f"{gxx} is not GCC; {self.install}.")
        self._gxx = os.path.realpath(shutil.which(said["COLLECT_GCC"]) or gxx)  # Behind ccache.
        self.found = f"g++ {said['gcc version']} at {self._gxx}"
        names = [self._ask(f"-print-prog-name={name}").stdout.strip() for name in _TOOLS]
        tools = [os.path.abspath(shutil.which(name) or name) for name in names]
        if missing := [tool for tool in tools if not os.path.isfile(tool)]:
            raise InputError(f"{gxx} has no {os.path.basename(missing[0])}; {self.install}.")
        libraries = said["LIBRARY_PATH"].split(os.pathsep)
        includes = re.findall(r"^ (/\S+)$", about, re.MULTILINE)
        self._headers = _cache_folder(about + _HARNESS + " ".join(_FLAGS))
        self._compilers = self._launchers(
            dataclasses.replace(settings, timeout=_WAITING_SECONDS, memory_mb=_COMPILER_MB),
            paths=[*includes, *libraries, os.path.dirname(tools[0]), str(self._headers)],
            environment={"PATH": os.pathsep.join(map(os.path.dirname, tools)), "LC_ALL": "C"},
            programs=[self._gxx],
            tools=tools,
            own_mb=0,
            soft_limits={"RLIMIT_CPU": _COMPILER_SECONDS},
        )
        self._pool = self._launchers(
            settings,
            paths=libraries,
            environment={"MALLOC_ARENA_MAX": "1"},
            programs=[],
            tools=[],
            own_mb=0,
            soft_limits={"RLIMIT_STACK": _STACK_BYTES},
        )

    def build(self, builds: Sequence[Build]) -> list[Message | Failure]:
        return self._compilers.run([self._compile(build) for build in builds])

    def explained(self, errors: str) -> Failure | None:
        if not (thrown := _THROWN.search(errors)):
            return None
        verdict = Verdict.OUT_OF_MEMORY if thrown[1] == "std::bad_alloc" else Verdict.ERROR
        return Failure(verdict, ": ".join(filter(None, thrown.groups())))

    def _compile(self, build: Build) -> Job[Message | Failure]:
        """Tests are built unoptimized, which is quickest, and scripts as a contest would."""
        program, tests = build
        source = f'{program.prelude}\n#line 1 "solution.cpp"\n{source_of(program)}\n\n'
        if tests:
            source = f"#define main own_main\n{source}"
            flags = ["-O0", "-include", str(self._precompiled("harness.h", _HARNESS, "-O0"))]
        else:
            if _EVERYTHING in source:
                self._precompiled(_EVERYTHING, f"#include_next <{_EVERYTHING}>\n", "-O2")
            flags = ["-O2", f"-I{self._headers}"]

        def request(text: str, *more: str) -> Message:
            command = [self._gxx, *_FLAGS, *flags, "-pipe", "-xc++", "-", *more]
            return {"command": command, "files": {}, "stdin": text, "product": "program"}

        try:
            whole = source + (_tests(program, tests) if tests else "")
            reply = yield request(whole, "-s", "-o", "program")
            if reply["verdict"] == Verdict.PASSED and (name := _left_to_library(program, tests)):
                return Failure(Verdict.ERROR, f"it does not define {name}")
            if reply["verdict"] == Verdict.PASSED:
                return {"command": ["./program"], "files": {"program": reply["output"]}}
            failure = _compile_error(reply)
            if not tests or failure.detail.startswith(("line ", "the compiler ")):
                return failure
            if (alone := (yield request(source, "-fsyntax-only")))["verdict"] != Verdict.PASSED:
                return _compile_error(alone)
        except WorkerLost as lost:
            return Failure(Verdict.ERROR, f"two workers were lost in compiling it ({lost})")
        detail = f"the tests do not compile with it: {failure.detail}"
        return Failure(Verdict.ERROR, detail, failure.error)

    def _precompiled(self, name: str, text: str, level: str) -> Path:
        """A header of kcode's own. Parsing the standard library is most of a program's build."""
        header = self._headers / name
        if not (compiled := Path(f"{header}.gch")).exists():
            header.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._headers) as folder:  # Others may build too.
                draft, built = Path(folder, "draft"), Path(folder, "built")
                draft.write_text(text)
                self._ask(*_FLAGS, level, "-xc++-header", str(draft), "-o", str(built))
                draft.replace(header)
                built.replace(compiled)
        return header

    def _ask(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        environment = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
        try:
            return subprocess.run(
                [self._gxx, *arguments], capture_output=True, text=True, check=True, env=environment
            )
        except subprocess.CalledProcessError as error:
            reason = one_line(error.stderr[-300:])
        except OSError as error:
            reason = str(error.strerror)
        raise InputError(f"{self._gxx} does not work ({reason}); {self.install}.")


def _cache_folder(key: str) -> Path:
    folder = default_cache_dir().absolute() / "cpp" / hashlib.sha256(key.encode()).hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"C++ headers cannot be precompiled in {folder} ({error.strerror}); set XDG_CACHE_HOME "
            "to a folder that you can write to."
        ) from None
    return folder


def _compile_error(reply: Message) -> Failure:
    errors = reply["errors"].strip()
    if "CPU time limit exceeded" in errors:
        detail = f"the compiler used more than {_COMPILER_SECONDS} s of CPU time"
    elif re.search(r"out of memory allocating|virtual memory exhausted", errors):
        detail = f"the compiler asked for more than {_COMPILER_MB} MB"
    elif found := _ERROR.search(errors):
        detail = f"line {found[2]}: {found[3]}" if found[1] == "solution.cpp" else found[3]
    elif found := re.search(r"(?:undefined reference to|multiple definition of) .*", errors):
        detail = found[0]
    else:
        detail = f"the compiler failed: {errors.partition(chr(10))[0] or reply['detail']}"
    return Failure(Verdict.SYNTAX_ERROR, one_line(detail), errors)


def _left_to_library(program: Program, tests: Sequence[Test]) -> str | None:
    """A function that is asked for and never named, such as `gcd`, which `std` would answer for."""
    asked = words(" ".join([*program.names, *(test.plain.callee for test in tests if test.plain)]))
    given = words(blanked(f"{program.prelude}\n{program.setup}\n{program.code}"))
    return min(asked - given, default=None) if tests else None


def _tests(program: Program, tests: Sequence[Test]) -> str:
    """What follows the program. None of its macros lasts, and the tests' own names come first."""
    whole = [program.setup, *(test.source for test in tests if not test.plain)]
    macros = {"main", "assert", *_macros(program.code)}
    own = words(" ".join([*program.names, *(test.plain.callee for test in tests if test.plain)]))
    space = f"tests_{secrets.token_hex(8)}"
    return "\n".join(
        [
            '#line 1 "tests.cpp"',
            *(f"#undef {name}" for name in sorted(macros)),
            *(line for source in whole for line in _INCLUDE.findall(source)),
            "#undef assert",
            "#define assert(...) ((__VA_ARGS__) ? void() : throw ::kcode::Failed{#__VA_ARGS__})",
            f"namespace {space} {{ using namespace std; struct Hiding;",
            *(f"void operator{operator}(Hiding&, Hiding&);" for operator in _OPERATORS),
            *(f"using std::{name};" for name in _FUNCTIONS if name not in own),
            _INCLUDE.sub("", program.setup),
            *map(_test, tests),
            "}\nint main() {",
            *(
                f'::kcode::run({t.number}, "{t.token}", {space}::test{t.number}::run);'
                for t in tests
            ),
            "::_exit(0); }\n",
        ]
    )


def _macros(code: str) -> set[str]:
    """Every macro that `code` defines, and perhaps other words. A comment may precede the name."""
    code = _SPLICE.sub("", code)
    before = rf"define{_GAP}|\*/" if re.search(rf"define{_GAP}*+/\*", code) else f"define{_GAP}"
    names = re.findall(rf"(?:{before})(?={_GAP}*+([A-Za-z_$][\w$]*))", code)
    return set(names).difference(_NOT_MACROS.split())


def _test(test: Test) -> str:
    """A function that returns the test's answer as JSON, or else nothing once it has ended."""
    source, inside = _INCLUDE.sub("", test.source), ""
    if test.plain:
        body = f"return ::kcode::json({test.plain.call});"
    elif (main := _MAIN.search(blanked(source))) and (end := closing_brace(source, main.end())):
        inside = f"{source[:end]};return 0;{source[end:]}"  # Only the real `main` may leave it out.
        call = "main()" if main[1] else "main(1, ::kcode::arguments)"
        body = f"assert({call} == 0); return {{}};"
    else:
        body = f"[] {{\n{source}\n;}}(); return {{}};"
    return f"namespace test{test.number} {{\n{inside}\nstd::string run() {{ {body} }} }}"
