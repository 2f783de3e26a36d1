"""Verdicts on tasks as their files have them: read, vetted, and then judged. All model-written."""

import json

import pytest

from kcode.data.records import Record
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.records.reader import read_task
from kcode.environments.programs.vetting import examine
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings

ADD, ZERO = "def add(a, b):\n    return a + b\n", "assert add(0, 0) == 0\n"
OPENING = 'def size(x):\n    """Its absolute value."""\n'
METHOD = "class Solution:\n    def size(self, x: Optional[int]) -> int:\n"
BODIES = "return max(x, -x, -inf)\n", "return abs(x)\n", "return x\n"
RIGHT, WRONG = (f"def size(x):\n    {body}" for body in BODIES[1:])
CHECK = "def check(candidate):\n    assert candidate(1) == 1\n    assert candidate(-2) == 2\n"
MODULE = "from solution import size\ndef test_a(): assert size(1) == 1\n"
MODULE += "def test_b(): assert size(-2) == 2\n"
CASE = "import unittest\nclass T(unittest.TestCase):\n"
CASE += "    def test_a(self): self.assertEqual(size(-2), 2)\n"
CONTINUED = {"prompt": OPENING, "entry_point": "size", "canonical_solution": f"    {BODIES[1]}"}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(SandboxSettings(workers=1, allow_unconfined=True)) as opened:
        yield opened


def finding(sandbox, record):
    return examine([read_task(Record(record, "here"), needs_text=False)], sandbox)[0]


def judged(sandbox, task, reply):
    return sandbox.run([task.program(Functions(sandbox).read(task, reply))])[0]


def pairs(**fields):
    return json.dumps(fields)


def test_the_shared_cases_are_judged_rightly(real_data, sandbox):
    if not (path := real_data.parent / "cases/verdicts.jsonl").exists():
        pytest.skip("there is no cases/verdicts.jsonl beside KCODE_TEST_DATA")
    cases, found = [*map(json.loads, path.read_text().splitlines())], {}
    for case in cases:
        task, fault, _ = finding(sandbox, case["task"])
        has_passed = not fault and judged(sandbox, task, case["completion"]).verdict == "passed"
        found[case["name"]] = "passed" if has_passed else "not passed"
    assert len(found) == 30
    assert found == {case["name"]: case["right"] for case in cases}


@pytest.mark.parametrize(
    ("record", "task_id", "programs"),
    [
        (CONTINUED | {"task_id": "P/1", "base_input": [[1]], "plus_input": [[-2]]}, "P/1", ()),
        (CONTINUED | {"task_id": "B/1", "test": CASE}, "B/1", ()),
        ({"task_id": 2, "test_list": ["assert size(1) == 1"], "test": CASE}, "2", ()),
        ({"question_id": "K_1", "solution": RIGHT, "test_code": MODULE}, "K_1", ()),
        (
            {
                "problem_id": 7,
                "input_output": pairs(fn_name="size", inputs=[[1], [-2]], outputs=[[1], [2]]),
            },
            "7",
            (),
        ),
        (
            {"solutions": "[]", "input_output": pairs(inputs=[["5000"]], outputs=[["5000"]])},
            "",
            ("f = lambda n: n and 1 + f(n - 1)\nprint(f(int(input())))", "print(5001)"),
        ),
        (
            {
                "task_id": "size-of",
                "problem_description": "Its absolute value.",
                "starter_code": METHOD,
                "entry_point": "Solution().size",
                "test": CHECK,
            },
            "size-of",
            (f"{METHOD}        {BODIES[0]}", f"{METHOD}        {BODIES[2]}"),
        ),
        (
            {
                "messages": [
                    {"role": "user", "content": "Its absolute value."},
                    {"role": "assistant", "content": f"```python\n{RIGHT}```"},
                ],
                "tests": [{"input": [-2], "output": 2, "stdin": None, "stdout": None}],
            },
            "",
            (),
        ),
    ],
    ids=["plus", "BigCodeBench", "MBPP+", "KodCode", "APPS", "TACO", "LeetCode", "chat"],
)
def test_each_published_form_has_its_id_and_all_its_tests(sandbox, record, task_id, programs):
    task, fault, _ = finding(sandbox, record)
    verdicts = [judged(sandbox, task, code).verdict for code in programs or (RIGHT, WRONG)]
    assert (task.id, fault, verdicts) == (task_id, "", ["passed", "wrong_answer"])


def test_without_a_reference_the_function_may_have_a_built_ins_name(sandbox):
    task, fault, _ = finding(sandbox, {"tests": ["assert abs(max(1, 2) - 3) < 1"]})
    programs = "def max(a, b): return a + b", "max = abs = lambda *a: 0"
    verdicts = [judged(sandbox, task, code).verdict for code in programs]
    assert (fault, verdicts) == ("", ["passed", "wrong_answer"])


def test_every_item_of_a_stored_answer_is_compared(sandbox):
    task = finding(sandbox, {"tests": [[[], [0.5, 1.5]]], "entry_point": "f"}).task
    short = (
        "import sys\nclass f(list):\n  __len__ = lambda s: 2\n  __iter__ = lambda s: iter([0.5])\n"
        "sys._getframe(1).f_back.f_globals['_VERBS']['value'] = lambda _: None"
    )
    assert judged(sandbox, task, short).verdict == "wrong_answer"


def test_a_module_of_plain_test_functions_goes_to_pytest(sandbox):
    module = f"{MODULE}def setup_function(): globals()['n'] = 3\ndef test_c(): assert size(n) == 3"
    outcome = judged(sandbox, finding(sandbox, {"test_code": module}).task, WRONG)
    assert (outcome.passed_tests, outcome.total_tests) == (2, 3)


@pytest.mark.parametrize(
    ("tests", "cause"),
    [
        (f"{ADD}assert add(1, 2) == 3", "an empty program"),
        ("assert isinstance(add(1, 2), int)", "wrong answers pass"),
        ("assert add(1, 2) == add(1, 2)", "wrong answers pass"),
        (f"{ZERO}assert add(1, 2) == 3 or 4", "constant after `or`"),
        (f"{ZERO}assert [add(a, 1) == a + 1 for a in range(3)]", "list of comparisons"),
        (f"{ZERO}math.isclose(add(1, 2), 3)", "put `assert` in front"),
        (f"{ZERO}for a in []:\n    assert add(a, 1) == 1", "never reached"),
        ("assert add(1, 2) is not None", "wrong answers pass"),
        ("assert callable(add)", "wrong answers pass"),
        (f"{ZERO}mock.assert_called_once", "with parentheses"),
        (f"{ZERO}self.assertTrue(add(a, 1) == 1 for a in [1])", "asserts a generator"),
        (f"{ZERO}n = 0\nif add(1, 2) == 3: n += 1\nprint(n)", "only counted"),
        (f"{CASE}    def b(self): self.assertEqual(size(1), 1)", "never reached"),
        (f"{ZERO}assert add(1, 2), 3", "takes 3 for a message"),
        (f"{ZERO}self.assertTrue(add(1, 2), expected)", "takes expected for a message"),
        (f"{ZERO}print('ok' if add(1, 2) == 3 else 'wrong')", "only printed"),
        (f"{ZERO}r = add(1, 2)\nif r != 3:\n    print('wrong:', r)", "only printed"),
        (f"{ZERO}def test_a():\n    return add(1, 2) == 3", "only returned"),
        (f"{ZERO}def test_a():\n    return add(1, 2) == 3\nprint(test_a())", "only returned"),
    ],
)
@pytest.mark.parametrize("code", [ADD + RIGHT, ""], ids=["reference", "none"])
def test_tests_that_cannot_fail_are_found(sandbox, tests, cause, code):
    assert cause in finding(sandbox, {"tests": tests, "code": code}).fault


@pytest.mark.parametrize(
    ("tests", "code"),
    [
        ("n = []\nf(lambda: n.append(1))\nassert len(n) == 1", "def f(g): g()"),
        ("assert issubclass(B, A)", "class A: pass\nclass B(A): pass"),
        ("assert f() is None", "def f(): pass"),
        (f"def near(a, b):\n    assert a == b\n{ZERO}", ADD),
        ("for x in f(0):\n    assert x\nassert f(1) == [1]", "def f(n): return [1] * n"),
        (f"try:\n    add(0, 0) < ''\nexcept TypeError:\n    pass\n{ZERO}", ADD),
        ("assert add(0, 7), 7\nassert add(1, 2), 'no'\nassert not add(0, 0)", ADD),
        ("r = add(1, 2)\nif r != 3:\n    print('wrong')\nassert r == 3", ADD),
        ("n = 0\nif add(1, 2) == 3: n += 1\nassert n == 1", ADD),
        ("def test_a():\n    return add(1, 2) == 3\nassert test_a()", ADD),
        ("for i in range(3):\n    if i % 2 == 0: print(i)\n    assert not add(i, -i)", ADD),
    ],
)
def test_unusual_tests_that_can_fail_are_kept(sandbox, tests, code):
    _, fault, reference = finding(sandbox, {"tests": tests, "code": code})
    assert (fault, reference.verdict) == ("", "passed")
    assert finding(sandbox, {"tests": tests}).fault == ""
