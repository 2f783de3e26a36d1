"""What a harness says of each test, and the results that follow from it.

A harness writes lines of `@kcode NUMBER KIND TOKEN JSON` to standard error. Each test has a token
of its own, which is written only with its `answer` or once it has `passed`. So a program that exits
early, or writes such a line, proves nothing. Any other kind is a failure's verdict, and needs none.
"""

import dataclasses
import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from kcode.execution.braced import literals
from kcode.execution.braced.assertions import PlainAssert, plain_assert
from kcode.execution.program import CaseResult, Check, Program, Verdict
from kcode.execution.worker.text import clipped, printable

_KINDS = "answer|passed|wrong_answer|error|syntax_error|out_of_memory"
_LINE = re.compile(rf"\n@kcode (\d{{1,9}}) ({_KINDS}) (\S+) (.*)\n")


@dataclasses.dataclass(frozen=True)
class Test:
    """One of a program's tests, counted from 1. Unless it is `plain`, the harness runs it whole."""

    number: int
    source: str
    plain: PlainAssert | None
    token: str


class Failure(NamedTuple):
    """A verdict, a line on it, and the whole error if that says more."""

    verdict: Verdict
    detail: str
    error: str = ""


def tests_of(program: Program) -> list[Test]:
    """With new tokens."""
    return [
        Test(n, test, plain_assert(test, program.language, program.setup), secrets.token_hex(16))
        for n, test in enumerate(program.tests, 1)
    ]


def without_reports(errors: str) -> str:
    """What else was written to standard error."""
    return _LINE.sub("", errors)


def early_failure(errors: str) -> Failure | None:
    """A failure before any test began, which has the number 0."""
    for number, kind, _, text in _LINE.findall(errors):
        if number == "0" and kind not in ("answer", "passed"):
            return Failure(Verdict(kind), one_line(_message(text).partition("\n")[0]))
    return None


def results(tests: Sequence[Test], errors: str, language: str) -> list[CaseResult | None]:
    """For each test its result, or None if nothing shows that it ended."""
    found: list[CaseResult | None] = [None] * len(tests)
    for number, kind, token, text in _LINE.findall(errors):
        if not 0 <= (index := int(number) - 1) < len(tests):
            continue
        test, earlier = tests[index], found[index]
        if earlier and earlier.verdict != Verdict.PASSED:
            continue
        if kind not in ("answer", "passed"):
            message = _message(text)
            is_named = kind == "wrong_answer" and "\n" not in test.source.strip()
            detail = _named(test, message) if is_named else message
            found[index] = result(test, Verdict(kind), detail, text)
        elif token == test.token and not test.plain:
            found[index] = result(test, Verdict.PASSED, "", token)
        elif token == test.token and test.plain:
            is_right = literals.returned(text, language) == test.plain.expected
            verdict = Verdict.PASSED if is_right else Verdict.WRONG_ANSWER
            found[index] = result(test, verdict, _named(test, f"got {text}"), text)
    return found


def result(test: Test, verdict: Verdict, detail: str, answer: str = "") -> CaseResult:
    """A test that runs whole shows no answer, so each that passes counts as a different one."""
    held = verdict == Verdict.PASSED
    answer = f"test {test.number}" if held and not test.plain else answer
    return CaseResult(
        verdict,
        "" if held else one_line(f"test {test.number}: {detail}"),
        source_index=test.number - 1,
        checks=(Check(held, test.source, digest(answer)),),
    )


def digest(answer: str) -> str:
    """For `Check.answer`."""
    return hashlib.blake2b(answer.encode(errors="replace"), digest_size=8).hexdigest()


def one_line(text: str) -> str:
    """Fit for a detail."""
    return " ".join(printable(clipped(text, 400)).split())


def _named(test: Test, reason: str) -> str:
    """The reason is left out if it only repeats the condition, or says that it was false."""
    source = clipped(test.source.strip(), 200)
    is_empty = reason in test.source or reason in ("AssertionError", "false == true")
    return source if is_empty else f"{source} ({reason})"


def _message(text: str) -> str:
    try:
        return str(json.loads(text)) if text.startswith('"') else text
    except ValueError:
        return text
