"""`kcode.Judge`, as a library's user calls it and as TRL does."""

import concurrent.futures
import json
import math
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import kcode
from kcode.environments.episode import Episode
from kcode.environments.programs.environment import ProgramEnvironment
from kcode.environments.programs.task import ProgramTask
from kcode.execution.sandbox import Sandbox
from kcode.judging.extraction import Completion

TESTS = ["assert add(1, 2) == 3", "assert add(2, 5) == 7", "assert add(-1, -2) == -3"]
TASK = {"tests": TESTS}
RIGHT, NEAR = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return abs(a + b)\n"


def chat(role, text):
    return [{"role": role, "content": text}]


@pytest.fixture(scope="module")
def judge():
    with kcode.Judge(workers=1) as judge:
        yield judge


def test_programs_replies_and_messages_meet_tasks_of_any_shape(judge):
    script = {"tests": [{"input": "2\n", "output": "4\n"}]}
    humaneval = {"prompt": 'def add(a, b):\n    """Adds."""\n', "entry_point": "add"}
    humaneval["test"] = "def check(f):\n    assert f(1, 2) == 3\n"
    programs, tasks = zip(
        (NEAR, TASK),
        (f"Here:\n```python\n{RIGHT}```", {"test_list": np.array(TESTS)}),
        (chat("assistant", "```\nprint(2 * int(input()))\n```"), script),
        ("    return a + b", humaneval),
        ("def add(", TASK),
        strict=True,
    )
    near, *passing, broken = judge.run(programs, tasks)
    assert (near.verdict, near.passed_tests, near.total_tests) == ("wrong_answer", 2, 3)
    assert "test 3" in near.detail
    assert [one.verdict for one in (*passing, broken)] == ["passed"] * 3 + ["syntax_error"]
    assert judge.run([], []) == []


def test_a_row_of_a_frame_has_empty_cells_arrays_and_columns_of_anything(judge):
    row = dict.fromkeys(["test_list", "code", "entry_point", "language", "setup"], math.nan)
    row |= {"task_id": np.float64("nan"), "test": None, "image": object(), 0: b"raw"}
    row |= {"tests": np.array(TESTS, object), "prompt": np.array(chat("user", "Add."))}
    replies = [np.array(chat("assistant", code)) for code in (RIGHT, NEAR)]
    assert [one.passed_tests for one in judge.run(replies, [row] * 2)] == [3, 2]
    assert judge.is_usable(row)


def test_pairs_keep_the_types_that_json_would_lose(judge):
    task = {"entry_point": "f", "tests": (([{1: 2}], (1, 2)), ([{3: 4}], (3, 4)))}
    programs = ["def f(d): return d.popitem()", "def f(d): return [*d.popitem()]"]
    assert [one.verdict for one in judge.run(programs, [task] * 2)] == ["passed", "wrong_answer"]


@pytest.mark.parametrize(
    ("language", "tool", "test", "code"),
    [
        ("javascript", "node", "assert.equal(f(2), 4);", "function f(x) { return x * %d; }"),
        ("cpp", "g++", "assert(f(2) == 4);", "int f(int x) { return x * %d; }"),
        (
            "java",
            "javac",
            "assert A.f(2) == 4;",
            "class A { static int f(int x) { return x * %d; } }",
        ),
    ],
)
def test_other_languages(judge, language, tool, test, code):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    replies = [f"Here:\n```{language}\n{code % 2}\n```", code % 3]
    outcomes = judge.run(replies, [{"language": language, "tests": [test]}] * 2)
    assert [one.verdict for one in outcomes] == ["passed", "wrong_answer"]


@pytest.mark.parametrize(
    ("programs", "tasks", "message"),
    [
        ([RIGHT] * 2, [TASK, {"text": "Add."}], r"tasks\[1\]: no field `test_list`.*Add it\.$"),
        ([RIGHT], [{"tests": ["assert True"]}], r"tasks\[0\]: .*(pass|fail)"),
        ([RIGHT], [TESTS], r"tasks\[0\] is of the type list"),
        ([RIGHT], [{"tests": [[1, object()]]}], "the tests are <holds object>"),
        ([RIGHT], TASK, "`tasks` is of the type dict"),
        (RIGHT, [TASK], "`programs` is of the type str"),
        ([None], [TASK], r"programs\[0\] is no reply"),
        ([RIGHT] * 2, [TASK], "2 programs and 1 tasks"),
    ],
)
def test_a_bad_call_names_its_cause(judge, programs, tasks, message):
    with pytest.raises(kcode.InputError, match=message):
        judge.run(programs, tasks)


def test_threads_share_it_and_what_it_has_run_is_not_run_again(judge, monkeypatch):
    def verdict(number):
        task = {"tests": [f"assert f() == {number % 3}"]}
        return judge.run(["def f(): return 1"], [task])[0].verdict == "passed"

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert [*pool.map(verdict, range(12))] == [False, True, False] * 4
    monkeypatch.setattr(Sandbox, "run", None)
    assert verdict(1)


def test_the_reward_is_kcodes_own_however_trl_passes_things(judge):
    prompt, codes = f"Add.\n{TESTS[0]}", [RIGHT, NEAR, "def add(a, b):\n    return 3\n"]
    task = ProgramTask("1", prompt, tests=tuple(TESTS))
    own = ProgramEnvironment(judge._own()._sandbox).rewards()["tests"]
    expected = own([Episode(task, Completion(code)) for code in codes])
    assert 1 == expected[0] > expected[1] > expected[2] == 0
    more = {"tests": [TESTS] * 3, "completion_ids": [[1]] * 3, "trainer_state": object()}
    more |= {"log_metric": print, "environments": [object()] * 3}
    assert judge.reward(prompts=[prompt] * 3, completions=codes, **more) == expected
    replies = [chat("assistant", f"<think>Hm.</think>```python\n{code}```") for code in codes]
    assert judge.reward(prompts=[chat("user", prompt)] * 3, completions=replies, **more) == expected
    assert judge.reward.__name__ == "reward"


def test_a_completion_continues_what_its_prompt_began(judge):
    prompts = ["# Add.\ndef add(a, b):", "Add.\n<think>\n", "Add.\n<think>\n"]
    completions = ["\n    return a + b", f"Hm.</think>{RIGHT}", f"```python\n{RIGHT}```\nBut"]
    assert judge.reward(prompts, completions, tests=[TESTS] * 3) == [1, 1, 0]


def test_a_column_may_hold_a_whole_record_with_a_prompt_of_its_own(judge):
    record = {"prompt": "import operator\ndef add(a, b):\n", "entry_point": "add", "test": TESTS}
    code, prompts = "def add(a, b):\n    return operator.add(a, b)", [chat("user", "Add.")] * 2
    assert judge.reward(prompts, [code] * 2, task=[record, json.dumps(record)]) == [1, 1]
    assert judge.reward(completions=[RIGHT], task=["a label"], tests=[TESTS]) == [1]


def test_rows_that_the_reward_refuses_can_be_found_first(judge, caplog):
    shown = {"prompt": "\n".join(TESTS), "tests": TESTS}
    rows = [TASK | {"prompt": "Add."}, shown, {"prompt": "Add."}, TASK | {"prompt": [1]}]
    assert [*map(judge.is_usable, rows)] == [True, False, False, False]
    assert "shows all of its tests" in caplog.text
    with pytest.raises(kcode.InputError, match="shows all of its tests"):
        judge.reward([shown["prompt"]], [RIGHT], tests=[TESTS])
    with pytest.raises(kcode.InputError, match="`tests` has 3 items for 1 completions"):
        judge.reward(["Add."], [RIGHT], tests=TESTS)


def test_flags_are_checked_and_a_copy_has_its_own_sandbox(judge):
    with pytest.raises(kcode.InputError, match="--timeout"):
        kcode.Judge(timeout=0)
    with pickle.loads(pickle.dumps(judge)) as copy:
        assert copy._own()._sandbox.settings.workers == 1
    with pytest.raises(kcode.KcodeError, match="closed"):
        copy.run([RIGHT], [TASK])
    assert judge.run([RIGHT + "#"], [TASK])[0].verdict == "passed"


def test_it_imports_no_framework_prints_nothing_and_outlives_a_fork():
    script = f"""
import os, sys, kcode
judge, child = kcode.Judge(workers=1), os.fork()
for n in range(10):
    code = {RIGHT!r} if child else "add = max"
    assert judge.reward(["Add."], [f"{{code}} # {{n}}"], tests=[{TESTS}]) == [bool(child)]
assert not child or (os.waitpid(child, 0)[1] == 0 and judge.is_usable({{"tests": {TESTS[0]!r}}}))
print(*{{"jax", "keras", "tensorflow", "torch"}} & sys.modules.keys(), end="")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
