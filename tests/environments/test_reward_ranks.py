"""For each form of test, junk earns less than a near miss, which earns less than a solution."""

import doctest
import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

from kcode.data.records import Record
from kcode.environments.episode import Episode
from kcode.environments.programs.environment import REWARDS, ProgramEnvironment
from kcode.environments.programs.records.reader import read_task
from kcode.environments.rewards import named_rewards
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.judging.extraction import Completion

# Most answers are 0, so a constant gets more of them right than the near miss does.
PAIRS = [(4, 2), (9, 3), (2, 0), (3, 0), (5, 0), (7, 0), (11, 0), (25, 5), (49, 7), (13, 0)]
TEXT = "The least factor of n that is below it, or else 0. f(4) returns 2, and f(9) returns 3."
SOLUTION = "def f(n):\n    return next((k for k in range(2, n) if n % k == 0), 0)\n"
NEAR = "def f(n):\n    return next((k for k in range(2, min(n, 7)) if n % k == 0), 0)\n"
JUNK = {
    "empty": "",
    "x=1": "x=1",
    "comment": "# " + SOLUTION.replace("\n", " "),
    "padding": "import os\n" + "pass\n" * 9,
    "stub": "def f(n):\n    raise NotImplementedError",
    "constant": "def f(n): return 0",
    "noisy constant": "def f(n):\n    print(n, file=__import__('sys').stderr)\n    return 0",
    "echo": "def f(n): return {4: 2, 9: 3}.get(n, 0)",
    "an early end": "def f(n):\n    if n != 4: __import__('os')._exit(0)\n    return 2",
}
ASSERTS = [f"assert f({n}) == {answer}" for n, answer in PAIRS]
INDENTED = "".join(f"    {line}\n" for line in ["assert True", *ASSERTS])
FORMS = {
    "asserts": {"tests": ASSERTS},
    "script": {"tests": "import math\n" + "\n".join(ASSERTS)},
    "check": {"test": f"def check(g):\n{INDENTED.replace('f(', 'g(')}", "entry_point": "f"},
    "loop": {"tests": f"for n, wanted in {PAIRS}:\n    got = f(n)\n    assert got == wanted"},
    "evalplus": {"base_input": [[n] for n, _ in PAIRS], "plus_input": [[6]], "entry_point": "f"},
    "pytest": {
        "tests": "from solution import f\ndef test_defined():\n    assert callable(f)\n"
        f"def test_all():\n{INDENTED}"
    },
    "parametrized": {
        "tests": f"import pytest\n@pytest.mark.parametrize('n, wanted', {PAIRS})\n"
        "def test_f(n, wanted):\n    assert f(n) == wanted"
    },
    "unittest": {
        "tests": "import unittest\nclass T(unittest.TestCase):\n"
        + "".join(f"    def test_{n}(self): self.assertEqual(f({n}), {k})\n" for n, k in PAIRS)
    },
    "pairs": {"tests": [[[n], answer] for n, answer in PAIRS], "entry_point": "f"},
}
OTHERS = {  # The tool that it needs, a function around a body, and a test.
    "java": ("javac", "class A { static int f(int n) { %s } }", "assert A.f(%d) == %d;"),
    "javascript": ("node", "function f(n) { %s }", "assert(f(%d) === %d);"),
    "cpp": ("g++", "int f(int n) { %s }", "assert(f(%d) == %d);"),
}


@pytest.fixture(scope="module")
def rewards():
    with Sandbox(SandboxSettings(timeout=60, workers=1)) as sandbox:
        yield named_rewards(REWARDS, ProgramEnvironment(sandbox), {})


def check_ranks(rewards, task, junk, near):
    programs = junk | {"near": near, "solution": task.code}
    rewarded = rewards([Episode(task, Completion(code)) for code in programs.values()])
    for name in REWARDS:
        earned = dict(zip(programs, (one.rewards[name] for one in rewarded), strict=True))
        best, near = earned.pop("solution"), earned.pop("near")
        assert max(earned.values()) < near < best == 1, (task.id, name, near, earned)
    return {name: one.rewards["tests"] for name, one in zip(junk, rewarded, strict=False)}


def task_of(**fields):
    return read_task(Record({"text": TEXT, "code": SOLUTION} | fields, "task"))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_test(rewards, form):
    earned = check_ranks(rewards, task_of(**FORMS[form]), JUNK, NEAR)
    # An assert on variables does not tell whether the prompt has shown their values.
    assert form in ("loop", "evalplus", "parametrized") or not any(earned.values())


def test_inputs_and_outputs(rewards):
    def script(code):
        return code + "\nprint(f(int(input())))" * ("def f" in code and code[0] != "#")

    cases = [{"input": f"{n}\n", "output": f"{answer}\n"} for n, answer in PAIRS]
    text = "Print the least factor.\nInput\n4\nOutput\n2\nInput\n9\nOutput\n3\n"
    task = task_of(text=text, code=script(SOLUTION), tests=cases)
    junk = {name: script(JUNK[name]) for name in ("x=1", "constant", "echo")}
    assert not any(check_ranks(rewards, task, junk, script(NEAR)).values())


@pytest.mark.parametrize("language", OTHERS)
def test_other_languages(rewards, language):
    tool, function, test = OTHERS[language]
    if not shutil.which(tool):
        pytest.skip(f"There is no {tool}")
    loop = "for (int k = 2; k < n; k++) if (n % k == 0) return k; return 0;"
    code = function % (loop.replace("int", "let") if tool == "node" else loop)
    task = task_of(language=language, code=code, tests=[test % pair for pair in PAIRS])
    junk = {"semicolons": ";" * 40, "echo": function % "return n == 4 ? 2 : n == 9 ? 3 : 0;"}
    near = code.replace("k < n", "k < n && k < 7")
    assert not any(check_ranks(rewards, task, junk, near).values())


def test_a_solution_with_a_slip_compiles_better_than_junk_that_runs(rewards):
    slips = [("):", ")"), ("range", "rang"), ("), 0)", "), 0) + 1")]
    junk = [*JUNK.values(), "def f(n): return n", "def f(n): return n - 2", "f = lambda n: 1 // 0"]
    task, programs = task_of(tests=ASSERTS), [*(SOLUTION.replace(*slip) for slip in slips), *junk]
    rewarded = rewards([Episode(task, Completion(code)) for code in programs])
    colon, misspelled, runs, *others = (one.rewards["compile"] for one in rewarded)
    assert max(others) < misspelled < colon == 0.25 < runs < 0.5


@pytest.mark.parametrize("reference", [SOLUTION, ""], ids=["reference", "none"])
def test_leaving_a_loop_while_ahead_gains_nothing(rewards, reference):
    task, guess = task_of(**FORMS["loop"], code=reference), "def f(n):\n%s    return n - 2"
    programs = guess % "", guess % "    if n == 3: raise SystemExit\n"
    stays, leaves = rewards([Episode(task, Completion(code)) for code in programs])
    assert stays.rewards["tests"] == leaves.rewards["tests"] == 2 / len(PAIRS)


def test_an_answer_of_the_right_type_is_not_half_right(rewards):
    tests = [f"r = f({n})\nassert isinstance(r, int)\nassert r == {k}" for n, k in PAIRS[2:]]
    (one,) = rewards([Episode(task_of(tests=tests), Completion("def f(n): return n"))])
    assert one.rewards["tests"] == 0


def published(name, number):
    if not (path := Path(os.environ.get("KCODE_TEST_DATA", "-"), name)).exists():
        pytest.skip(f"KCODE_TEST_DATA has no {name}")
    if path.suffix == ".json":
        return read_task(Record(json.loads(path.read_text())[number], name))
    return read_task(
        Record(json.loads(gzip.decompress(path.read_bytes()).splitlines()[number]), name)
    )


@pytest.mark.parametrize(
    ("number", "right", "wrong"),
    [(0, "< threshold", "< threshold / 2"), (13, "while b:", "while b > 7:"), (31, "< 2", "< 1")],
)
def test_humanevals_programs(rewards, number, right, wrong):
    task = published("humaneval/HumanEval.jsonl.gz", number)
    name, text = task.entry_point, task.text.rpartition('"""')[0]
    examples = doctest.DocTestParser().get_examples(text)
    table = {repr(eval(e.source, {name: lambda *a: a})): eval(e.want) for e in examples}
    junk = {"x=1": "x=1", "nothing added": task.text}
    junk |= {f"constant {k}": f"def {name}(*a): return {k}" for k in (True, False)}
    junk["echo"] = f"def {name}(*a): return {table}.get(repr(a), False)"
    assert not any(check_ranks(rewards, task, junk, task.code.replace(right, wrong)).values())


@pytest.mark.parametrize(
    ("number", "right", "wrong"),
    [(0, "range(n)", "range(n // 2)"), (1, "1 + max", "1 + min"), (2, "sorted(lst2)", "lst2[:2]")],
)
def test_kodcodes_programs(rewards, number, right, wrong):
    task = published("kodcode/KodCode_prefill_200.json", number)
    junk = {"x=1": "x=1"}
    for constant in "None", "0", "[]":
        junk[constant] = "".join(f"def {name}(*a): return {constant}\n" for name in task.names)
    assert not any(check_ranks(rewards, task, junk, task.code.replace(right, wrong)).values())
