"""Finds the tests that only compare a call with a literal.

Such a test is split in two. The program's process makes the call and reports the value, and kcode
compares it. So nothing that the program redefines, and nothing that it reads, can help it to pass.
"""

import contextlib
import functools
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from kcode.execution.braced.literals import Reader
from kcode.execution.braced.source import blanked, words

_ASSERT = re.compile(r"\s*(?:console\.)?assert\b")
_CALLEE = r"((?:new )?[\w$]+(?:\(\)(?=\.))?(?:(?:\.|::)[\w$]+)*)\("

# What stands before the call, between it and the literal, and after that.
_FORMS = {
    "java": [
        (r"assert\s", r"==", ""),
        (r"assert\s", r"\.equals\(", r"\)"),
        (r"assert\s*\(", r"==", r"\)"),
        (r"assert\s*\(", r"\.equals\(", r"\)\s*\)"),
        (r"assert (?:Arrays|Objects)\.equals\(", ",", r"\)"),
    ],
    "javascript": [
        (r"assert\.(?:deepStrictEqual|strictEqual)\(", ",", r"\)"),
        (r"(?:console\.)?assert\(", "===", r"\)"),
    ],
    "cpp": [(r"assert\s*\(", "==", r"\)"), (r"assert\s*\(\(", "==", r"\)\)")],
}


class PlainAssert(NamedTuple):
    """`call` is source code, and `callee` its part before the arguments."""

    call: str
    callee: str
    expected: Hashable


@functools.lru_cache(1 << 14)
def plain_assert(test: str, language: str, setup: str = "") -> PlainAssert | None:
    """The parts of a test that gives literals to the program and expects a literal back.

    >>> plain_assert("assert(f(1, 2) == 3);", "cpp")
    PlainAssert(call='f(1, 2)', callee='f', expected=3)
    >>> plain_assert("assert(abs(f(1) - 0.5) < 1e-6);", "cpp")
    """
    for before, between, after in _FORMS[language]:
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            reader = Reader(test, language)
            start = reader.need(before).end()
            callee = reader.need(_CALLEE)[1]
            reader.several(")", reader.value)
            call = test[start : reader.at].strip()
            reader.need(between)
            expected = reader.value()
            reader.need(rf"{after}\s*;?\s*\Z")
            if not words(callee) <= words(setup):
                return PlainAssert(call, callee, expected)
    return None


def all_plain(tests: Sequence[str], language: str, setup: str = "") -> bool:
    """Whether no test has to run in the program's process."""
    return all(plain_assert(test, language, setup) for test in tests)


def example_asserts(test: str) -> list[str]:
    r"""The asserts of a test that each have a line to themselves.

    >>> example_asserts("int main() {\n  assert(f(1) == 2);\n}")
    ['assert(f(1) == 2);']
    """
    lines = [line.strip() for line in test.splitlines() if _ASSERT.match(line)]
    return [line for line in lines if blanked(line).count("(") == blanked(line).count(")")]
