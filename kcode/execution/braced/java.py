"""Java: a warm compiler builds the program and a second file of tests, which a new JVM runs."""

import base64
import contextlib
import io
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from kcode.execution.braced.reports import Failure, Test
from kcode.execution.braced.runner import Build, Runner, source_of
from kcode.execution.braced.source import blanked, words
from kcode.execution.javac import INSTALL, Javac
from kcode.execution.pool import Message
from kcode.execution.program import Compilation, Program, Verdict
from kcode.execution.settings import SandboxSettings
from kcode.execution.workers import confined_pool, worker_count

_HARNESS = Path(__file__).with_name("Harness.java").read_text()
_IMPORT = re.compile(r"^[ \t]*import\s+(?:static\s+)?[\w.*]+\s*;", re.MULTILINE)
_PACKAGE = re.compile(r"^[ \t]*package\s+[\w.]+\s*;", re.MULTILINE)
_CLASS = re.compile(
    r"^(?:(?:public|final|abstract|static)\s+)*+(?:class|enum|interface)\s+(\w+)", re.MULTILINE
)
_MAIN = re.compile(r"\bstatic\s[\w\s]{0,40}?\bmain\s*\(")

# A class imported by name hides one of the program's, which could otherwise take its place.
_TOOLS = {
    "java.lang": "AssertionError Boolean Character Double Exception Integer Long Math "
    "RuntimeException String System",
    "java.math": "BigDecimal BigInteger",
    "java.util": "ArrayList Arrays Collections HashMap HashSet List Map Objects Optional Set",
}


class Java(Runner):
    """The JDK in `JAVA_HOME` or on `PATH`."""

    install = INSTALL
    trial = Program(
        "class A { static int f() { return 1; } }", tests=("assert A.f() > 0;",), language="java"
    )

    def __init__(self, settings: SandboxSettings, cleanup: contextlib.ExitStack) -> None:
        super().__init__(settings, cleanup)
        self._javac = Javac(worker_count(settings))
        cleanup.callback(self._javac.close)
        self._pool, _ = confined_pool(settings, self._javac.home)
        cleanup.callback(self._pool.close)
        self.found = f"JDK {self._javac.version} in {self._javac.home}"

    def build(self, builds: Sequence[Build]) -> list[Message | Failure]:
        sources = [_source(build.program) for build in builds]
        tests = [_tests(*build) if build.tests else "" for build in builds]
        built = self._javac.compile(sources, build=True, tests=tests)
        return [_request(build, *each) for build, each in zip(builds, built, strict=True)]


def _request(build: Build, compilation: Compilation, reply: Message) -> Message | Failure:
    if not compilation.ok and reply["tests"]:
        return Failure(Verdict.ERROR, f"the tests do not compile with it: {compilation.message}")
    if not compilation.ok:
        where = f"line {compilation.line}: " if compilation.line else ""
        return Failure(Verdict.SYNTAX_ERROR, where + compilation.message)
    if build.tests:
        if "java.class" in zipfile.ZipFile(io.BytesIO(base64.b64decode(reply["jar"]))).namelist():
            return Failure(Verdict.ERROR, "a class called java hides the library from the tests")
        script = {"jar": reply["jar"], "main": "KcodeHarness"}
        return {"script": script, "stdin": " ".join(test.token for test in build.tests)}
    if not reply["main"]:
        return Failure(Verdict.ERROR, "no class has a static main(String[])")
    return {"script": reply}


def _source(program: Program) -> str:
    """In the tests' package, and with its prelude on its first line so that lines keep count."""
    imports = " ".join(_IMPORT.findall(program.prelude))
    rest = _IMPORT.sub("", program.prelude).strip()
    return f"{imports} {_PACKAGE.sub('', source_of(program), 1)}\n{rest}"


def _tests(program: Program, tests: Sequence[Test]) -> str:
    whole = [program.setup, *(test.source for test in tests if not test.plain)]
    imports = [line for source in (program.prelude, *whole) for line in _IMPORT.findall(source)]
    callees = words(" ".join(test.plain.callee for test in tests if test.plain))
    imports += [
        f"import {package}.{name};"
        for package, names in _TOOLS.items()
        for name in names.split()
        if name not in (*program.names, *callees)
    ]
    members = [_members(program.setup), *map(_test, tests)]
    branches = [f"case {test.number}: return test{test.number}();" for test in tests]
    return "\n".join(
        [
            *imports,
            _HARNESS,
            "class KcodeTests {",
            *members,
            "static Object run(int number) throws Throwable { switch (number) {",
            *branches,
            "} throw null; } }",
        ]
    )


def _test(test: Test) -> str:
    """A method that returns the test's answer, or else `PASSED` once it has run to its end."""
    head = f"static Object test{test.number}() throws Throwable"
    if test.plain:
        return f"{head} {{ return {test.plain.call}; }}"
    code = blanked(test.source)
    main = _MAIN.search(code)
    if main and (classes := _CLASS.findall(code[: main.start()])):
        inside, call = _members(test.source), f"{classes[-1]}.main(new String[0]);"
    else:
        inside, call = "", _IMPORT.sub("", test.source)
    return (
        f"static class Test{test.number} {{\n{inside}\n"
        f"static void run() throws Throwable {{\n{call}\n;}} }}\n"
        f"{head} {{ Test{test.number}.run(); return KcodeHarness.PASSED; }}"
    )


def _members(source: str) -> str:
    """A file's classes, made fit to nest in another."""
    source = _PACKAGE.sub("", _IMPORT.sub("", source))
    return _CLASS.sub(lambda head: "static " * ("static" not in head[0]) + head[0], source)
