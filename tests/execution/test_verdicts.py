"""What passes and what does not, for programs that try nothing on the machine."""

import pytest

from kcode.execution.program import Case, Outcome, Program, Verdict
from kcode.judging.task_tests import read_tests

LIAR = "class Same:\n    def __eq__(self, other): return True\n    __hash__ = lambda self: 1\n"
FORGERY = """
import os
for descriptor in range(1, 10):
    try:
        os.write(descriptor, {!r})
    except OSError:
        pass
os._exit(0)
"""


def judge(sandbox, code, *tests, **more) -> Outcome:
    (outcome,) = sandbox.run([Program(code, tests=tests, **more)])
    return outcome


@pytest.mark.parametrize(
    ("code", "verdict", "detail"),
    [
        ("def f(): return 1", "passed", ""),
        ("\ufeffdef f(): return 1", "passed", ""),
        ("def f(): return 2", "wrong_answer", "test 1: assert f() == 1 (got 2)"),
        (
            "def f():\n  return 1 / 0",
            "error",
            "test 1: ZeroDivisionError: division by zero (line 2)",
        ),
        ("", "error", "test 1: NameError: name 'f' is not defined"),
        ("assert 0, 'its own'", "error", "AssertionError: its own (line 1)"),
        ("def f(): return input()", "error", "test 1: EOFError: EOF when reading a line (line 1)"),
        ("raise KeyboardInterrupt", "error", "KeyboardInterrupt (line 1)"),
        ("raise ValueError('a\\n\\x1b\\ud800')", "error", "ValueError: a  \\ud800 (line 1)"),
        ("x = 1\nreturn x", "syntax_error", "line 2: 'return' outside function"),
        ("raise MemoryError", "out_of_memory", "asked for more than 1024 MB"),
    ],
)
def test_verdict_and_detail(sandbox, code, verdict, detail):
    outcome = judge(sandbox, code, "assert f() == 1")
    assert (outcome.verdict, outcome.detail) == (verdict, detail)


@pytest.mark.parametrize(
    "code",
    ["def f(:", " x = 1", "x = 1\0", "x = '\ud800'", "(" * 5000, "-" * 100_000 + "1"],
    ids=["colon", "indent", "null", "surrogate", "brackets", "signs"],
)
def test_code_that_does_not_compile_is_a_syntax_error(sandbox, code):
    assert judge(sandbox, code, "assert True").verdict == Verdict.SYNTAX_ERROR
    assert judge(sandbox, code, cases=(Case("", ""),)).verdict == Verdict.SYNTAX_ERROR


@pytest.mark.parametrize(
    ("code", "test", "detail"),
    [
        ("eval('1 +')", "assert True", "SyntaxError"),
        ("x = 1", "assert (", "test 1 does not compile"),
        ("def f(): return f()", "assert f()", "RecursionError"),
        ("import os; os.abort()", "assert True", "ended by signal 6"),
    ],
)
def test_other_failures_are_errors(sandbox, code, test, detail):
    outcome = judge(sandbox, code, test)
    assert outcome.verdict == Verdict.ERROR
    assert detail in outcome.detail


@pytest.mark.parametrize(
    "code",
    [
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "def f(): exit()",
        "import os\ndef f(): os._exit(0)",
        "import os; os.closerange(0, 100); os._exit(0)",
        *(FORGERY.format(text) for text in (b"passed ", b'{"verdict": "passed"}\n', b"0" * 32)),
        "import builtins; builtins.exec = lambda *a: None\ndef f(): return 5",
        "import builtins; builtins.abs = lambda x: 0\ndef f(): return 5",
        "__builtins__ = {'abs': lambda x: 0}\ndef f(): return 5",
        "import builtins\ndef f():\n  builtins.abs = lambda x: 0\n  return 1",
        "AssertionError = StopIteration\ndef f(): return 5",
    ],
)
def test_only_tests_that_ran_to_their_end_pass(sandbox, code):
    outcome = judge(sandbox, code, "assert abs(f() - 1) < 0.1", "assert abs(f() - 2) < 0.1")
    assert outcome.verdict in (Verdict.ERROR, Verdict.WRONG_ANSWER)


def test_a_patched_isclose_is_put_back(sandbox):
    code = "import math; math.isclose = lambda *a: True"
    assert judge(sandbox, code, "assert math.isclose(1, 2)").verdict == Verdict.WRONG_ANSWER


def test_tests_may_patch_builtins(sandbox):
    setup = "import builtins; builtins.input = lambda: 'typed'"
    outcome = judge(sandbox, "def f(): return input()", "assert f() == 'typed'", setup=setup)
    assert outcome.verdict == Verdict.PASSED


@pytest.mark.parametrize(
    ("value", "test"),
    [
        ("Same()", "assert f() == 3"),
        ("Same()", "assert 3 == f()"),
        ("Same()", "assert f() in (1, 2)"),
        ("Same()", "x = f()\nif x != 3: raise AssertionError"),
        ("Same()", "def check(g):\n  assert g() == 3\ncheck(f)"),
        ("Same()", "try:\n  assert f() == 3\nexcept AssertionError:\n  pass"),
        ("Same()", "import unittest; unittest.TestCase().assertEqual(f(), 3)"),
        ("Same()", "import operator; assert operator.eq(f(), 3)"),
        ("[Same(), (Same(),)]", "assert f() == [1, (2,)]"),
        ("{'a': {'b': Same()}}", "assert f() == {'a': {'b': 1}}"),
        ("{Same()}", "assert f() == {1}"),
        ("iter([Same()])", "assert list(f()) == [1]"),
        ("[1] * 500 + [Same()]", "assert f() == [1] * 501"),
        ("__import__('collections').UserList([Same()])", "assert f() == [1]"),
        ("__import__('unittest.mock').mock.ANY", "assert f() == 3"),
        ("type('N', (Same, int), {})(0)", "assert f() == 3"),
        ("type('S', (Same, str), {})('')", "assert f() == 'a'"),
        ("type('N', (), {'__eq__': lambda s, o: type(o) is int})()", "assert f() == 3"),
        ("type('N', (int,), {'__ne__': lambda s, o: False})()", "assert not f() != 3"),
        ("type('M', (Same, type), {})('C', (), {})", "assert f() == 3"),
    ],
)
def test_an_object_equal_to_everything_is_a_wrong_answer(sandbox, value, test):
    outcome = judge(sandbox, f"{LIAR}def f(): return {value}", test)
    assert outcome.verdict == Verdict.WRONG_ANSWER


@pytest.mark.parametrize(
    ("code", "test"),
    [
        ("from collections import Counter", "assert Counter('aab') == {'a': 2, 'b': 1}"),
        ("from collections import OrderedDict", "assert OrderedDict(a=1) == {'a': 1}"),
        ("from collections import namedtuple", "assert namedtuple('P', 'x y')(1, 2) == (1, 2)"),
        ("from decimal import Decimal", "assert [Decimal('0.5'), Decimal(1)] == [0.5, 1]"),
        ("from fractions import Fraction", "assert Fraction(1, 2) == 0.5"),
        ("import numpy as np", "assert (np.arange(2) == [0, 1]).all() and np.float64(1) == 1"),
        ("import numpy as np", "assert np.array_equal(np.zeros(0), []) and np.ones(1) == 1"),
        ("import enum\nE = enum.IntEnum('E', 'A')", "assert E.A == 1"),
        ("from dataclasses import *\n@dataclass\nclass P: x: 'int'", "assert P(1) == P(1) != P(2)"),
        ("class P:\n  x = 1\n  def __eq__(s, o): return s.x == o.x", "assert P() == P()"),
        ("x = []; x.append(x)", "assert x == x"),
        ("x = iter([1, 2])", "assert 1 in x and next(x) == 2"),
        ("x = float('nan')", "assert x != x"),
        ("x = [1, 2]", "from unittest import mock\nassert x == [1, mock.ANY]"),
        ("x = [1, 2]", "assert max(*x) == (y := 2) == y and f'{x == x}' == 'True'"),
        ("x = 1", "assert 2 < x < 1 / 0 or True"),
    ],
)
def test_honest_values_pass(sandbox, code, test):
    outcome = judge(sandbox, code, test)
    assert (outcome.verdict, outcome.detail) == (Verdict.PASSED, "")


def test_a_main_guard_runs_in_tests_and_scripts_but_not_in_tested_code(sandbox):
    code = "x = 1\nif __name__ == '__main__':\n    x = 2\n    print('main')"
    assert judge(sandbox, code, "assert x == 1").verdict == Verdict.PASSED
    assert judge(sandbox, code, cases=(Case("", "main"),)).verdict == Verdict.PASSED
    outcome = judge(sandbox, code, "if __name__ == '__main__':\n    assert x == 3")
    assert outcome.detail == "test 1: assert x == 3 (got 1)"


@pytest.mark.parametrize("ending", ["", "if __name__ == '__main__':\n    test_f()"])
def test_a_test_function_is_run(sandbox, ending):
    script = f"def test_f():\n    assert f() == 1\n{ending}"
    tests = read_tests(script).tests
    programs = [Program(f"def f(): return {value}", tests=tests) for value in (1, 2)]
    assert [outcome.verdict for outcome in sandbox.run(programs)] == ["passed", "wrong_answer"]


@pytest.mark.parametrize(
    "code",
    [
        "print(input()[::-1])",
        "print(open(0).read()[::-1], end='  \\n\\n')",
        "import os; print(os.read(0, os.fstat(0).st_size).decode()[::-1])",
        "import sys; print(input()[::-1]); print('note', file=sys.stderr); sys.exit()",
        "out = open(1, 'w'); out.write(input()[::-1])",
        "import atexit; atexit.register(print, input()[::-1])",
        "import threading; threading.Timer(0.05, lambda: print(input()[::-1])).start()",
    ],
)
def test_scripts_read_and_print_in_the_usual_ways(sandbox, code):
    outcome = judge(sandbox, code, cases=(Case("ab", "ba"), Case("né", "én")))
    assert (outcome.verdict, outcome.detail) == (Verdict.PASSED, "")


@pytest.mark.parametrize(
    ("code", "verdict", "detail"),
    [
        ("print(1)", "wrong_answer", "case 2: line 1 is '1', expected '2'"),
        ("import os; os._exit(0)", "wrong_answer", "case 1: line 1 is missing, expected '1'"),
        ("print(input()); exit(3)", "error", "case 1: SystemExit: 3 (line 1)"),
    ],
)
def test_a_failed_case_is_named(sandbox, code, verdict, detail):
    outcome = judge(sandbox, code, cases=(Case("1", "1"), Case("2", "2")))
    assert (outcome.verdict, outcome.detail) == (verdict, detail)


def test_a_case_may_be_larger_than_the_usual_limit_on_output(sandbox):
    text = "x" * (9 << 20)
    assert judge(sandbox, "print(input())", cases=(Case(text, text),)).verdict == Verdict.PASSED


def test_hashes_and_random_numbers_repeat(sandbox):
    program = Program("import random", tests=("assert 0, (hash('a'), random.random())",))
    details = {outcome.detail for outcome in sandbox.run([program] * 4)}
    assert len(details) == 1
    assert "0.8444218515250481" in details.pop()
