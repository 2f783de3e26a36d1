"""Hands each program to the toolchain of its language."""

from collections.abc import Callable, Iterable, Sequence

from kcode.errors import InputError
from kcode.execution.program import Outcome, Program
from kcode.execution.settings import SandboxSettings

OnResult = Callable[[int, Outcome], None]
Judge = Callable[[Sequence[Program], OnResult | None], list[Outcome]]


class Runners:
    """The toolchains other than Python's, each started when first needed."""

    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings

    def require(self, languages: Iterable[str]) -> None:
        """Starts those that have not started."""
        for language in sorted(set(languages) - {"python"}):
            raise InputError(f"There is no toolchain for {language!r}; use python.")

    def run(
        self, programs: Sequence[Program], on_result: OnResult | None, python: Judge
    ) -> list[Outcome]:
        """As `Sandbox.run`, which judges those in Python by `python`."""
        self.require(program.language for program in programs)
        return python(programs, on_result)

    def close(self) -> None:
        """Ends them all."""
