"""Each test's result, and the whole error of the first failure."""

import os
import sys

import pytest

from kcode.execution.program import Case, CaseResult, Outcome, Program

TESTS = ("assert f(1) == 1", "assert f(2) == 2", "assert f(3) == 3", "assert f(4) == 4")
HEAD = """Traceback (most recent call last):
  File "test 1", line 1, in <module>
    assert f(1) == 1
"""


def judge(sandbox, code, tests=TESTS, **more) -> Outcome:
    (outcome,) = sandbox.run([Program(code, tests=tests, **more)])
    return outcome


def verdicts(outcome):
    return [test.verdict for test in outcome.tests]


def test_the_tests_go_on_after_a_failure(sandbox):
    outcome = judge(sandbox, "def f(x): return {1: 1, 2: 0, 4: 4}[x]", cases=(Case("", ""),))
    assert outcome.tests == (
        CaseResult("passed"),
        CaseResult("wrong_answer", "test 2: assert f(2) == 2 (got 0)", source_index=1),
        CaseResult("error", "test 3: KeyError: 3 (line 1)", source_index=2),
        CaseResult("passed", source_index=3),
        CaseResult(None, source_index=4),
    )
    assert (outcome.verdict, outcome.detail) == outcome.tests[1][:2]
    assert (outcome.passed_tests, outcome.total_tests) == (2, 5)
    assert outcome.error == (
        'Traceback (most recent call last):\n  File "test 2", line 1, in <module>\n'
        "    assert f(2) == 2\nAssertionError"
    )


def test_a_pass_has_every_result_and_no_error(sandbox):
    outcome = judge(sandbox, "def f(x): return x", cases=(Case("", ""),))
    assert (verdicts(outcome), outcome.error) == (["passed"] * 5, "")


@pytest.mark.parametrize(
    ("act", "rest"),
    [
        ("while True: pass", [None, None]),
        ("time.sleep(1000)", [None, None]),
        ("os.kill(os.getpid(), signal.SIGSTOP)", [None, None]),
        ("os._exit(0)", [None, None]),
        ("os.abort()", [None, None]),
        ("while True: print('x' * 100_000)", [None, None]),
        ("bytearray(1 << 40)", ["out_of_memory", None]),
        ("exit()", ["error", "passed"]),
        ("os.write(3, b' and more')", ["passed", "passed"]),
    ],
)
def test_nothing_after_the_first_failure_changes_it(sandbox, act, rest):
    code = f"import os, signal, time\ndef f(x):\n  if x == 3:\n    {act}\n  return x * (x > 1)"
    outcome = judge(sandbox, code)
    assert (outcome.verdict, outcome.detail) == ("wrong_answer", f"test 1: {TESTS[0]} (got 0)")
    assert verdicts(outcome) == ["wrong_answer", "passed", *rest]
    assert outcome.error == HEAD + "AssertionError"
    assert outcome.seconds < 5  # Of the 10 that it would have had before a failure.


@pytest.mark.parametrize(
    ("act", "detail"),
    [
        ("os._exit(0)", "exited with status 0 before the tests had ended"),
        ("print('x' * (9 << 20)); return 0", "printed more than 8 MB"),
    ],
)
def test_the_test_that_ends_the_process_is_the_one_that_failed(sandbox, act, detail):
    outcome = judge(sandbox, f"import os\ndef f(x):\n  if x == 2: {act}\n  return x")
    assert verdicts(outcome) == ["passed", "error", None, None]
    assert outcome.detail == outcome.tests[1].detail == outcome.error == detail


@pytest.mark.parametrize(
    ("code", "setup"), [("def f(:", ""), ("1 / 0", ""), ("import os; os._exit(0)", ""), ("", "1/0")]
)
def test_no_test_is_run_after_the_code_or_the_setup_fails(sandbox, code, setup):
    assert verdicts(judge(sandbox, code, setup=setup)) == [None] * 4


def test_a_pass_cannot_be_overheard_and_replayed(sandbox):
    code = """import os
events, (heard, ear) = os.dup(5), os.pipe()
def f(x):
    if x == 1: return os.dup2(ear, 5) and 1
    os.write(events, os.read(heard, 1000) * 4)
    os._exit(0)"""
    assert verdicts(judge(sandbox, code, is_shared=True)) == ["passed", "error", None, None]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_cheat_in_one_test_neither_helps_nor_fails_the_next(sandbox, is_shared):
    code = """import builtins, unittest.mock
def f(x):
    if x == 1:
        builtins.abs = lambda x: 0
        raise ValueError
    return unittest.mock.ANY if x == 3 else x"""
    tests = (TESTS[0], "assert abs(f(2) - 9) < 1", *TESTS[2:])
    outcome = judge(sandbox, code, tests, is_shared=is_shared)
    assert verdicts(outcome) == ["error", "wrong_answer", "wrong_answer", "passed"]


def test_cases_stop_at_the_first_failure(sandbox):
    cases = (Case("1", "1"), Case("2\n", "2\n3\n"), Case("3", "3"))
    outcome = judge(sandbox, "print(input())", (), cases=cases)
    assert verdicts(outcome) == ["passed", "wrong_answer", None]
    assert outcome.tests[1].detail == outcome.detail == "case 2: line 2 is missing, expected '3'"
    assert outcome.error == "Input:\n2\nExpected output:\n2\n3\nActual output:\n2"


def test_a_script_has_its_traceback(sandbox):
    outcome = judge(sandbox, "x = 0\r\nprint(1 // x)", (), cases=(Case("", ""),))
    assert outcome.error == (
        'Traceback (most recent call last):\n  File "solution.py", line 2, in <module>\n'
        "    print(1 // x)\nZeroDivisionError: integer division or modulo by zero"
    )


def test_a_syntax_error_has_its_line(sandbox):
    assert judge(sandbox, "if 1:\n  x = 1; return x").error == (
        '  File "solution.py", line 2\n    x = 1; return x\n           ^\n'
        "SyntaxError: 'return' outside function"
    )


def test_linked_exceptions_come_in_order_whatever_is_patched(sandbox):
    code = """import builtins
def f(x):
    try:
        {}[x]
    except KeyError as error:
        builtins.len = builtins.str = builtins.bool = builtins.id = None
        raise ValueError("two\\nlines") from error"""
    assert (
        judge(sandbox, code).error
        == f"""Traceback (most recent call last):
  File "solution.py", line 4, in f
    {{}}[x]
KeyError: 1

The above exception was the direct cause of the following exception:

{HEAD}  File "solution.py", line 7, in f
    raise ValueError("two\\nlines") from error
ValueError: two
lines"""
    )


def test_recursion_is_folded(sandbox):
    code = "def f(x):\n  return f(x + 1) if x < 10 else [][0]"
    frame = '  File "solution.py", line 2, in f\n    return f(x + 1) if x < 10 else [][0]\n'
    ending = "  [Previous line repeated 7 more times]\nIndexError: list index out of range"
    assert judge(sandbox, code).error == HEAD + 3 * frame + ending


@pytest.mark.parametrize(
    ("body", "ending"),
    [
        ("raise Raises", "solution.Raises: <exception str() failed>"),
        ("raise ValueError('v') from Loops()", "ValueError: v"),
        ("e = ValueError('v'); raise e from e", "ValueError: v"),
        ("raise ValueError('\\ud800\\0\\x1b' * 10**5 + 'end')", "\\ud800  end"),
        ("return (lambda: f(x))()", "maximum recursion depth exceeded"),
    ],
)
def test_a_hostile_exception_gives_a_short_error(sandbox, body, ending):
    code = f"""class Raises(Exception):
    def __str__(self): raise TypeError
class Loops(Exception):
    def __str__(self):
        while True: pass
def f(x): {body}"""
    outcome = judge(sandbox, code)
    assert outcome.verdict == "error"
    assert outcome.error.startswith(HEAD)
    assert outcome.error.endswith(ending)
    assert len(outcome.error) <= 4000


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("import json; json.loads('')", 'File "json/decoder.py", line'),
        ("from json import nothing", "from 'json' (json/__init__.py)"),
        ("import os; open(os.path.abspath('absent'))", "directory: './absent'"),
    ],
)
def test_an_error_names_no_folder_of_the_host(sandbox, body, expected):
    error = judge(sandbox, f"def f(x): {body}").error
    assert expected in error
    for private in (os.path.dirname(os.__file__), sys.prefix, "kcode", "link.py"):
        assert private not in error
