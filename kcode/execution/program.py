"""What goes into the sandbox, and what comes out."""

import dataclasses
import enum
import itertools
from typing import NamedTuple


class Verdict(enum.StrEnum):
    """How a program's run ended."""

    PASSED = "passed"
    WRONG_ANSWER = "wrong_answer"
    ERROR = "error"
    SYNTAX_ERROR = "syntax_error"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"


@dataclasses.dataclass(frozen=True)
class Case:
    """What a script must print for one input."""

    stdin: str
    expected: str

    def mismatch(self, output: str) -> str | None:
        r"""Describes the first line that differs, ignoring trailing white space and blank lines.

        >>> Case("", "1\n2").mismatch("1 \r\n2\n\n")
        >>> Case("", "1\n2").mismatch("1\n3\n")
        "line 2 is '3', expected '2'"
        """
        pairs = itertools.zip_longest(_lines(output), _lines(self.expected))
        for number, (got, wanted) in enumerate(pairs, 1):
            if got != wanted:
                found = "missing" if got is None else _quoted(got)
                expected = "no more output" if wanted is None else _quoted(wanted)
                return f"line {number} is {found}, expected {expected}"
        return None


@dataclasses.dataclass(frozen=True)
class Program:
    """Code and what judges it.

    `code`, `setup` and each of `tests` (an assert statement or a whole script) run in that order
    in one namespace. Each of `cases` runs `code` and `setup` as a script in a fresh process.

    `prelude` runs before `code`, as if it were its first lines. `names` are what the task asks the
    program to define: only those stand in for a built-in of the same name in the tests.
    """

    code: str
    setup: str = ""
    tests: tuple[str, ...] = ()
    cases: tuple[Case, ...] = ()
    language: str = "python"
    prelude: str = ""
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.tests, str):
            raise ValueError("`tests` is one string; give a tuple of strings.")
        if not self.tests and not self.cases:
            raise ValueError("A program with neither tests nor cases cannot be judged; give one.")


class CaseResult(NamedTuple):
    """How one test or case ended. `verdict` is None if it was not run.

    `is_shown` says whether the prompt showed it, which the sandbox leaves false.
    """

    verdict: Verdict | None
    detail: str = ""
    is_shown: bool = False


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The verdict of the first failure, one line on it (empty for a pass), and the CPU seconds.

    `tests` has a result for each of `Program.tests`, then each of `Program.cases`. `error` is the
    whole error of the first failure: a traceback, a case's outputs, or else the same as `detail`.
    """

    verdict: Verdict
    detail: str = ""
    seconds: float = 0.0
    tests: tuple[CaseResult, ...] = ()
    error: str = ""

    @property
    def passed_tests(self) -> int:
        """How many tests and cases passed."""
        return sum(test.verdict == Verdict.PASSED for test in self.tests)

    @property
    def total_tests(self) -> int:
        """How many tests and cases there are, run or not."""
        return len(self.tests)


@dataclasses.dataclass(frozen=True)
class Compilation:
    """`line` is the lowest with an error, counted from 1, or None if there is none to blame."""

    ok: bool
    line: int | None
    message: str


@dataclasses.dataclass(frozen=True)
class Script:
    """A whole program, and the inputs to run it on."""

    source: str
    stdins: tuple[str, ...]

    def __post_init__(self) -> None:
        if isinstance(self.stdins, str):
            raise ValueError("`stdins` is one string; give a tuple of strings.")


@dataclasses.dataclass(frozen=True)
class Run:
    """A script on one input. It has passed if it exited with 0, whatever it printed.

    `output` is kept after an exception or another exit status, but not after a broken limit on
    time, output, files or threads.
    """

    verdict: Verdict
    detail: str
    output: str


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().split("\n")] if text.strip() else []


def _quoted(line: str) -> str:
    return repr(line if len(line) <= 60 else line[:57] + "...")
