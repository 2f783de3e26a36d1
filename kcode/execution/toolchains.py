"""Compiles and runs whole programs, in Java or Python, under the sandbox's limits."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from kcode.errors import InputError
from kcode.execution.javac import INSTALL, Javac
from kcode.execution.pool import Job, Message, Pool, WorkerLost
from kcode.execution.program import Compilation, Run, Script, Verdict
from kcode.execution.settings import SandboxSettings
from kcode.execution.workers import confined_pool, worker_count

LANGUAGES = ("java", "python")

_SOURCES_PER_FORK = 64  # A fork costs as much as compiling dozens of Python programs.
_TRIAL = 'class Main { public static void main(String[] a) { System.out.print("ready"); } }'


class Toolchains:
    """A context manager. Entering it checks the machine, so do that before any long work."""

    javac: Javac
    """Set on entering, if Java is among the languages."""

    def __init__(self, settings: SandboxSettings, languages: Iterable[str]) -> None:
        self.settings, self.languages = settings, sorted(set(languages))
        for language in self.languages:
            if language not in LANGUAGES:
                raise InputError(f"There is no toolchain for {language!r}; use java or python.")
        self._pools: dict[str, Pool] = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._pools.clear)
            for language in self.languages:
                home = None
                if language == "java":
                    self.javac = Javac(worker_count(self.settings))
                    cleanup.callback(self.javac.close)
                    home = self.javac.home
                self._pools[language], _ = confined_pool(self.settings, home)
                cleanup.callback(self._pools[language].close)
            if "java" in self.languages:
                self._try_java()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def compile(self, language: str, sources: Sequence[str]) -> list[Compilation]:
        """Compiles each source by itself, and runs nothing. In Python only syntax can be wrong."""
        return [compilation for compilation, _ in self._compile(language, sources, build=False)]

    def run(
        self,
        language: str,
        scripts: Sequence[Script],
        on_result: Callable[[], None] = lambda: None,
        rehashed: bool = False,
    ) -> list[list[Run]]:
        """For each script, a run on each of its inputs. `on_result` is called as each script ends.

        The input is also in `input.txt`, and an `output.txt` replaces what was printed. If
        `rehashed`, Python has another hash seed than usual, and so another order in its sets.
        """
        built = self._compile(language, [script.source for script in scripts], build=True)
        jobs = [_run(*each, script.stdins) for each, script in zip(built, scripts, strict=True)]
        name = "rehashed" if rehashed and language == "python" else language
        if name not in self._pools:
            self._pools[name], _ = confined_pool(self.settings, hash_seed=1)
            self._cleanup.callback(self._pools[name].close)
        return self._pools[name].run(jobs, lambda index, runs: on_result())

    def _compile(
        self, language: str, sources: Sequence[str], build: bool
    ) -> list[tuple[Compilation, Message]]:
        if language not in self._pools:
            raise RuntimeError(f"Use `with Toolchains(settings, [{language!r}]) as toolchains`.")
        if language == "java":
            return self.javac.compile(sources, build)
        starts = range(0, len(sources), _SOURCES_PER_FORK)
        jobs = [_check_python(sources[start : start + _SOURCES_PER_FORK]) for start in starts]
        results = [result for group in self._pools[language].run(jobs) for result in group]
        return [(result, {"code": code}) for result, code in zip(results, sources, strict=True)]

    def _try_java(self) -> None:
        [[run]] = self.run("java", [Script(_TRIAL, ("",))])
        if run != Run(Verdict.PASSED, "", "ready"):
            fix = "raise --timeout" if run.verdict == Verdict.TIMEOUT else INSTALL
            raise InputError(
                f"The JDK in {self.javac.home} runs nothing in the sandbox ({run.detail}); {fix}."
            )


def _check_python(sources: Sequence[str]) -> Job[list[Compilation]]:
    """A source is blamed for stopping the compiler only if it was the first of its process."""
    results: list[Compilation] = []
    while rest := sources[len(results) :]:
        try:
            reply = yield {"sources": list(rest)}
        except WorkerLost as error:
            reply = {"errors": [], "detail": f"lost two workers ({error})"}
        for found in reply["errors"] or [(None, f"the compiler {reply['detail']}")]:
            results.append(Compilation(False, *found) if found else Compilation(True, None, ""))
    return results


def _run(compilation: Compilation, script: Message, stdins: Sequence[str]) -> Job[list[Run]]:
    if not compilation.ok:
        where = f"line {compilation.line}: " if compilation.line else ""
        return [Run(Verdict.SYNTAX_ERROR, where + compilation.message, "")] * len(stdins)
    if script.get("main") == "":
        return [Run(Verdict.ERROR, "no class has a static main(String[])", "")] * len(stdins)
    runs = []
    for stdin in stdins:
        try:
            reply = yield {"script": script, "stdin": stdin}
            runs.append(Run(Verdict(reply["verdict"]), reply["detail"], reply["output"]))
        except WorkerLost as error:
            runs.append(Run(Verdict.ERROR, f"two workers were lost in running it ({error})", ""))
    return runs
