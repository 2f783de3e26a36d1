"""Hands each program to the toolchain of its language, or to the suite of its repository."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence

from kcode.execution.allowances import OnResult
from kcode.execution.braced.cpp import Cpp
from kcode.execution.braced.java import Java
from kcode.execution.braced.javascript import JavaScript
from kcode.execution.braced.runner import Runner
from kcode.execution.languages import language_named
from kcode.execution.program import Outcome, Program, Repository
from kcode.execution.settings import SandboxSettings
from kcode.execution.suite import Suite

RUNNERS: dict[str, type[Runner]] = {"java": Java, "javascript": JavaScript, "cpp": Cpp}

Judge = Callable[[Sequence[Program], OnResult | None], list[Outcome]]


class Runners:
    """The toolchains other than Python's, each started when first needed."""

    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._started: dict[str, Runner] = {}
        self._suites: dict[Repository, Suite] = {}
        self._cleanup = contextlib.ExitStack()
        self._lock = threading.Lock()

    def require(self, languages: Iterable[str]) -> None:
        """Starts those that have not started."""
        for name in sorted({language_named(language).name for language in languages} - {"python"}):
            self.runner(name)

    def runner(self, name: str) -> Runner:
        """A language's toolchain, which has run a program of its own."""
        with self._lock, contextlib.ExitStack() as on_failure:
            if name not in self._started:
                runner = RUNNERS[name](self._settings, on_failure)
                runner.check()
                self._started[name] = runner
                self._cleanup.push(on_failure.pop_all())
            return self._started[name]

    def suite(self, repository: Repository, files: Callable[[], Sequence[str]]) -> Suite:
        """As `Sandbox.suite`."""
        with self._lock:
            if repository not in self._suites:
                opened = Suite(self._settings, repository, files())
                self._suites[repository] = self._cleanup.enter_context(opened)
            return self._suites[repository]

    def run(
        self, programs: Sequence[Program], on_result: OnResult | None, python: Judge
    ) -> list[Outcome]:
        """As `Sandbox.run`, which judges those in Python by `python`."""
        places: dict[str | Repository, list[int]] = {}
        for index, program in enumerate(programs):
            key = program.site.repository if program.site else program.language
            places.setdefault(key, []).append(index)
        judges: dict[str | Repository, Judge] = {"python": python}
        for name in places.keys() - judges.keys():
            if isinstance(name, Repository):
                judges[name] = self._suites[name].run
                continue
            if name not in RUNNERS:
                raise ValueError(f"{name!r} is none of python, {', '.join(RUNNERS)}.")
            self.runner(name).require_packages([programs[index] for index in places[name]])
            judges[name] = self.runner(name).run
        outcomes: dict[int, Outcome] = {}
        for name, own in places.items():

            def hear(index: int, outcome: Outcome, own: list[int] = own) -> None:
                if on_result:
                    on_result(own[index], outcome)

            outcomes.update(zip(own, judges[name]([programs[i] for i in own], hear), strict=True))
        return [outcomes[index] for index in range(len(programs))]

    def close(self) -> None:
        """Ends them all."""
        with self._lock:
            self._started.clear()
            self._suites.clear()
            self._cleanup.close()
