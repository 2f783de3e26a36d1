"""pytest's and unittest's modules, each check of a script, and the means of vetting tests."""

import json
import venv

import pytest

from kcode.errors import InputError
from kcode.execution.program import Case, Outcome, Program

ADD, ZERO = "def add(a, b): return a + b", "def add(a, b): return 0"
MODULE = """import pytest, unittest
from solution import add
CASES = [(0, 0, 0), (1, 2, 3)]
@pytest.fixture
def one(): yield 1
@pytest.mark.parametrize('a, b, c', CASES)
def test_sum(a, b, c):
    assert add(a, b) == c
class TestKinds:
    def test_files(self, one, tmp_path, capsys):
        assert add(one, 0)
@pytest.mark.skip
def test_later(): assert False
@pytest.mark.xfail
def test_known(): assert add(1, 1) == 3
class Old(unittest.TestCase):
    def setUp(self): self.two = 2
    def test_parts(self):
        for x in (0, self.two):
            with self.subTest(x): self.assertEqual(add(x, 0), x)
unittest.main()
"""
NAMES = ["test_sum[0-0-0]", "test_sum[1-2-3]", "TestKinds::test_files", "Old::test_parts"]


def judge(sandbox, code, *tests, **more) -> Outcome:
    (outcome,) = sandbox.run([Program(code, tests=tests, **more)])
    return outcome


@pytest.mark.parametrize("is_shared", [False, True])
def test_each_collected_test_has_a_result(sandbox, is_shared):
    right = judge(sandbox, ADD + "\ndef test_own(): assert 0", "pass", MODULE, is_shared=is_shared)
    assert (right.error, right.is_shared) == ("", is_shared)
    assert [test[3:5] for test in right.tests] == [("", 0), *((name, 1) for name in NAMES)]
    wrong = judge(sandbox, ZERO, MODULE, is_shared=is_shared, keep_going=True)
    assert [test.detail for test in wrong.tests] == [
        "",
        "test_sum[1-2-3]: assert add(a, b) == c (got 0, expected 3)",
        "TestKinds::test_files: assert add(one, 0) (one = 1)",
        "Old::test_parts: with self.subTest(x): self.assertEqual(add(x, 0), x) (0 != 2)",
    ]


@pytest.mark.parametrize("code", ["def add(:", "", "import os\ndef add(a, b): os._exit(0)"])
def test_the_number_of_results_owes_nothing_to_the_program(sandbox, code):
    outcome = judge(sandbox, code, MODULE)
    assert (outcome.passed_tests, outcome.total_tests) == (0, len(NAMES))


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "import unittest\ndef add(a, b): raise unittest.SkipTest",
        "import sys\ndef add(a, b): sys.modules['pytest'].skip()",
        "import sys\ndef add(a, b): sys.modules['pytest'].xfail()",
        "import sys\ndef add(a, b): sys.modules['pytest'].exit('', 0)",
        "def add(a, b): raise KeyboardInterrupt",
        "import unittest; unittest.TestCase.assertEqual = print\n" + ZERO,
        "def setup_module(m): m.T.test_a = print\n" + ZERO,
    ],
)
def test_a_program_cannot_skip_its_way_to_a_pass(sandbox, code, is_shared):
    test = """import unittest
from solution import *
def test_other(): pass
class T(unittest.TestCase):
    def test_a(self): self.assertEqual(add(1, 2), 3)"""
    outcome = judge(sandbox, code, test, is_shared=is_shared)
    assert [test.verdict == "passed" for test in outcome.tests] == [True, False]


@pytest.mark.parametrize(
    ("test", "detail"),
    [
        (
            "import pytest\ndef test_a():\n  with pytest.raises(KeyError): add(1, 2)",
            "DID NOT RAISE",
        ),
        ("import pytest\n@pytest.mark.skip\ndef test_a(): pass", "pytest ran no test"),
        ("def test_a(absent): pass", "FixtureLookupError"),
        ("async def test_a(): assert add(1, 2) == 4", "(got 3)"),
        ("def test_a():\n  try: assert add(1, 2) == 4\n  except AssertionError: pass", "(got 3)"),
        ("def test_a(): assert add(1, 2) == 4\nif __name__ == '__main__': test_a()", "(got 3)"),
    ],
)
def test_a_failure_is_named(sandbox, test, detail):
    assert detail in judge(sandbox, ADD, test).detail


@pytest.mark.parametrize(
    ("test", "is_shared"),
    [
        ("from unittest.mock import patch\nwith patch('solution.g', lambda: 1): assert f()", True),
        ("def test_a(monkeypatch): monkeypatch.setattr('time.time', lambda: -1); assert f()", True),
        ("import time\ntime.time = lambda: -1\nassert f()", True),
        ("class B(A):\n  n = 1\nassert B().m() == 1", True),
        ("def test_a(capsys): f(); assert capsys.readouterr().out == '7\\n'", False),
    ],
)
def test_the_tests_alone_choose_a_shared_process(sandbox, test, is_shared):
    code = """import time
class A:
    def m(self): return self.n
def g(): return time.time() < 0
def f(): print(7); return g()"""
    outcome = judge(sandbox, code, test)
    assert (outcome.error, outcome.is_shared) == ("", is_shared)


def test_a_python_without_pytest_is_named(tmp_path, confined):
    venv.create(tmp_path, symlinks=True)
    with confined(python=str(tmp_path), workers=1) as sandbox:
        with pytest.raises(InputError, match=r"need pytest.*--python"):
            judge(sandbox, ADD, MODULE)
        assert judge(sandbox, ADD, "assert add(1, 2) == 3").verdict == "passed"


def test_a_script_can_go_on_after_each_failed_check(sandbox):
    script = (
        "def check(f):\n  for x in (2, 0, 3, 4):\n    assert f(x) == 1\n  assert True\ncheck(f)"
    )
    code = "def f(x): return 3 // x"
    cases = Case("", "1"), Case("", "")
    outcome = judge(sandbox, code, script, cases=cases, keep_going=True)
    checks = outcome.tests[0].checks
    assert [check.held for check in checks] == [True, False, True, False, True]
    assert checks[0].answer == checks[2].answer != checks[3].answer
    assert checks[4][1:] == ("assert True", "")
    assert [test.verdict for test in outcome.tests] == ["error", "wrong_answer", "passed"]
    assert outcome.detail == judge(sandbox, code, script).detail


def test_a_passing_run_names_the_asserts_that_it_never_reached(sandbox):
    test = "try:\n  add()\n  assert False\nexcept TypeError: pass\ndef idle():\n  assert add(1, 1)"
    outcome = judge(sandbox, ADD, test, keep_going=True)
    assert outcome.unreached == ("test 1, line 6: assert add(1, 1)",)


@pytest.mark.parametrize(
    ("test", "can_fail"),
    [
        ("assert f(1) > 0", True),
        ("assert f(1)", True),
        ("assert 'a' in f('a')", True),
        ("x = [2, 1]; g(x)\nassert x == [1, 2]", True),
        ("try: f()\nexcept TypeError: pass\nelse: assert False", True),
        ("assert (f(x) == x for x in [1])", False),
        ("assert f(1) == 1 or True", False),
    ],
)
def test_spoiled_answers_fail_a_test_that_can_fail(sandbox, test, can_fail):
    for is_shared in (False, True):
        code = "def f(x): return x\ndef g(x): x.sort()"
        programs = [Program(code, tests=(test,), spoil=i, is_shared=is_shared) for i in range(3)]
        plain, *spoiled = (outcome.verdict == "passed" for outcome in sandbox.run(programs))
        assert (plain, not all(spoiled)) == (True, can_fail)


def test_kodcode_references_pass_in_isolation(real_data, sandbox):
    rows = json.loads((real_data / "kodcode/KodCode_prefill_200.json").read_text())[::4]
    outcomes = sandbox.run([Program(row["solution"], tests=(row["test_code"],)) for row in rows])
    assert {(outcome.detail, outcome.is_shared) for outcome in outcomes} == {("", False)}
