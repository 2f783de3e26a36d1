"""A task whose answer is a program."""

import dataclasses
import re

from kcode.environments.episode import Task
from kcode.environments.programs import braced
from kcode.execution.program import Case, Program


@dataclasses.dataclass(frozen=True)
class ProgramTask(Task):
    """It has `tests`, which run after the program and its `setup` and see their names, or `cases`.

    Attributes:
        where: its place in a file.
        entry_point: the function that the tests call, if that is known.
        prelude, names, is_shared: as in `Program`.
        opening: the beginning of `code` that the prompt gives, which a completion may continue.
        starter: the lines that the task says a program starts with, such as `class Solution`'s.
        examples: the tests that a prompt may show, or None for any of them.
        written: the tests as the file has them, where kcode runs them otherwise, and then a call
            of each test function. Prompts and fingerprints use these.
        harness: what kcode defines for the tests, before `setup`.
        is_generated: kcode wrote the tests, from inputs and outputs, so that they can fail.
    """

    setup: str = ""
    tests: tuple[str, ...] = ()
    cases: tuple[Case, ...] = ()
    where: str = dataclasses.field(default="", compare=False)
    entry_point: str = ""
    language: str = "python"
    prelude: str = ""
    names: tuple[str, ...] = ()
    is_shared: bool = dataclasses.field(default=False, compare=False)
    opening: str = ""
    starter: str = ""
    examples: tuple[str, ...] | None = None
    written: tuple[str, ...] = ()
    harness: str = dataclasses.field(default="", repr=False)
    is_generated: bool = False

    @property
    def place(self) -> str:
        return self.where or super().place

    @property
    def called(self) -> set[str]:
        """The names to look for in a reply: those given, or else all that the tests call."""
        if given := {*self.names, self.entry_point} - {""}:
            return given
        tests = "\n".join([self.setup, *self.tests])
        own = re.findall(r"\b(?:def|class) (\w+)", tests)
        return {*re.findall(r"(?<![\w.])(\w++) ?\(", tests)}.difference(own)

    def program(self, code: str) -> Program:
        """`code` under this task's tests, ready for the sandbox."""
        return Program(
            self._whole(code),
            self.harness + self.setup,
            self.tests,
            self.cases,
            self.language,
            self.prelude,
            self.names,
            self.is_shared,
            reference=self._whole(self.code) if self.code else "",
        )

    def _whole(self, code: str) -> str:
        is_python = self.language == "python"
        return str(
            code if is_python else braced.whole(code, self.language, self.opening, self.names)
        )
