"""A task whose answer is a program."""

import dataclasses
import re

from kcode.environments.episode import Task
from kcode.execution.program import Case, Program


@dataclasses.dataclass(frozen=True)
class ProgramTask(Task):
    """It has `tests`, which run after the program and its `setup` and see their names, or `cases`.

    `where` is its place in a file, and `entry_point` the function that the tests call, if named.
    """

    setup: str = ""
    tests: tuple[str, ...] = ()
    cases: tuple[Case, ...] = ()
    where: str = ""
    entry_point: str = ""
    language: str = "python"
    prelude: str = ""
    names: tuple[str, ...] = ()
    opening: str = ""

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
        return Program(str(code), self.setup, self.tests, self.cases, self.language, self.prelude)
