"""What goes into the sandbox, and what comes out."""

import dataclasses
import enum
from typing import NamedTuple

from kcode.execution.outputs import first_difference
from kcode.execution.settings import Limits

Record = tuple[tuple[tuple[str, float], ...], ...]
"""For each `kcode_tests.map` and each of its calls: a digest of the answer, and seconds."""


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
        """Describes the first line of `output` that is wrong, if one is."""
        return first_difference(output, self.expected)


@dataclasses.dataclass(frozen=True)
class Repository:
    """A Python project with a pytest suite.

    Attributes:
        root: its folder.
        python: the interpreter that runs it, where the sandbox's settings name none.
        test_paths: what pytest is given, if it does not find the tests by itself.
    """

    root: str
    python: str | None = None
    test_paths: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Site:
    """Where a function stands in a repository.

    Attributes:
        first, last: its lines, from 1, with its decorators.
        classes: those that hold it, from the outermost.
        has_same_header: whether what takes its place has its decorators and signature.
    """

    repository: Repository
    path: str
    first: int
    last: int
    name: str
    classes: tuple[str, ...] = ()
    has_same_header: bool = True


@dataclasses.dataclass(frozen=True)
class Program:
    """Code and what judges it.

    `setup` and each of `tests` (an assert, a script, or a pytest or unittest module) run in that
    order in one namespace, which has the code's names. Each of `cases` runs `code` and `setup` as
    a script in a fresh process.

    Attributes:
        prelude: runs before `code`, as if it were its first lines. The tests have its names too.
        names: what the task asks the program to define. Only those stand in for a built-in or a
            module of the same name in the tests.
        is_shared: runs the tests in the program's process, even if they show no need of it.
        keep_going: goes on after a failed assert, test or case for the whole time limit, and fills
            `CaseResult.checks` and `Outcome.unreached`.
        spoil: 1 makes every answer of the program wrong by too much, and 2 by too little.
        reference: code that passes the same tests. If it is slow or large, `code` may be too.
        limits, is_measured, record: what the sandbox makes of that. It says whether this is the
            reference's first run, or else gives that run's answers with a limit for each call.
        site: the function that `code` takes the place of. `tests` are then pytest's ids.
    """

    code: str
    setup: str = ""
    tests: tuple[str, ...] = ()
    cases: tuple[Case, ...] = ()
    language: str = "python"
    prelude: str = ""
    names: tuple[str, ...] = ()
    is_shared: bool = False
    keep_going: bool = False
    spoil: int = 0
    reference: str = ""
    limits: Limits | None = None
    is_measured: bool = False
    record: Record = ()
    site: Site | None = None

    def __post_init__(self) -> None:
        if isinstance(self.tests, str):
            raise ValueError("`tests` is one string; give a tuple of strings.")
        if not self.tests and not self.cases:
            raise ValueError("A program with neither tests nor cases cannot be judged; give one.")


class Check(NamedTuple):
    """One assert as it was executed, or one case.

    `answer` is a digest of what the program returned, raised, changed or printed since the check
    before, and empty if it was not called.
    """

    held: bool
    source: str
    answer: str


class CaseResult(NamedTuple):
    """How one test or case ended. `verdict` is None if it was not run.

    `is_shown` says whether the prompt showed it, which the sandbox leaves false. `source_index`
    is its place among the program's tests and then cases: a pytest or unittest module has a result
    for each test in it, under that test's `name`.
    """

    verdict: Verdict | None
    detail: str = ""
    is_shown: bool = False
    name: str = ""
    source_index: int = 0
    checks: tuple[Check, ...] = ()


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The verdict of the first failure, one line on it (empty for a pass), and the CPU seconds.

    `tests` has a result for each of `Program.tests`, then each of `Program.cases`. `error` is the
    whole error of the first failure: a traceback, a case's outputs, or else the same as `detail`.
    `is_shared` says that the tests ran in the program's process, and `unreached` has the asserts
    that a passing run never came to. `needed` is the least `--timeout` that allows its runs,
    and `record` is that of a run which `is_measured`.
    """

    verdict: Verdict
    detail: str = ""
    seconds: float = 0.0
    tests: tuple[CaseResult, ...] = ()
    error: str = ""
    is_shared: bool = False
    unreached: tuple[str, ...] = ()
    needed: float = dataclasses.field(default=0.0, compare=False, repr=False)
    record: Record = dataclasses.field(default=(), compare=False, repr=False)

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
