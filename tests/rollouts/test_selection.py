"""Selection by the visible tests and by behaviour, and never by a hidden test."""

import dataclasses
import json

import pytest

from kcode.cli import main
from kcode.environments.episode import Episode
from kcode.environments.programs import visible
from kcode.environments.programs.functions import Functions
from kcode.environments.programs.humaneval import HumanEval
from kcode.environments.programs.prompts import NAMED
from kcode.environments.programs.task import ProgramTask
from kcode.execution.program import Case
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.judging.extraction import Completion
from kcode.rollouts.selection import selected
from tests.rollouts.endpoint.stand_in import StandIn

TESTS = "assert f(2) == 4", "assert f(5) == 10"
DOUBLE = ProgramTask("double", "Double a number.", tests=TESTS)
BROKEN, WRONG, CRASH = "def f(x:", "def f(x): return 0", "def f(x): return y"
SQUARE, ECHO = "def f(x): return x * x", "def f(x): return 4"  # These pass the first test.
RIGHT = "def f(x): return 2 * x", "def f(x): return x + x"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(SandboxSettings(workers=1)) as sandbox:
        yield sandbox


def choice(environment, task, *codes):
    episodes = [Episode(task, Completion(code)) for code in codes]
    return codes[selected(environment.behaviours(episodes))]


@pytest.fixture
def functions(sandbox):
    return Functions(sandbox, form=NAMED["docstring"])


def test_programs_that_behave_alike_vote_together(functions):
    assert choice(functions, DOUBLE, BROKEN, WRONG, WRONG, WRONG, SQUARE, ECHO, *RIGHT) == RIGHT[0]


def test_a_hidden_test_does_not_choose(functions):
    assert choice(functions, DOUBLE, RIGHT[0], SQUARE, "def f(x): return x ** 2") == SQUARE
    other = dataclasses.replace(DOUBLE, tests=(TESTS[0], "assert f(900) == 0"))
    episodes = ([Episode(task, Completion(SQUARE))] for task in (DOUBLE, other))
    assert len({one for each in episodes for one in functions.behaviours(each)}) == 1


def test_a_tie_goes_to_the_program_that_does_not_crash(functions):
    assert choice(functions, DOUBLE, "def f(x): return {2: 4}[x]", RIGHT[0]) == RIGHT[0]


def test_where_none_passes_the_nearest_is_taken(functions):
    assert choice(functions, DOUBLE, BROKEN, BROKEN, CRASH, WRONG) == WRONG
    assert choice(functions, DOUBLE, BROKEN, BROKEN, CRASH) == CRASH


def test_scripts_vote_by_what_they_print(functions):
    task = ProgramTask("sum", "Add.", cases=(Case("2\n2 2\n", "4"), Case("2\n1 5\n", "6")))
    read = "input(); a, b = map(int, input().split()); "
    codes = [f"{read}print({value})" for value in ("a * b", "4", "a + b", "b + a")]
    assert choice(functions, task, *codes) == codes[2]
    further = visible.varied(visible.visible_part(task, functions.prompt(task).text)).cases
    assert {case.stdin[:2] for case in further} == {"2\n"}


def test_a_docstring_s_examples_are_visible(sandbox):
    text = 'def f(x):\n    """Double.\n    >>> f(2)\n    4\n    """\n'
    task = ProgramTask("0", text, tests=("def check(g):\n    assert g(5) == 10\ncheck(f)",))
    assert choice(HumanEval(sandbox), task, WRONG, WRONG, WRONG, SQUARE, *RIGHT) == RIGHT[0]


def test_other_languages_vote_too(functions):
    tests = "assert.strictEqual(f(2), 4);", "assert.strictEqual(f(5), 10);"
    task = ProgramTask("js", "Double.", tests=tests, language="javascript", names=("f",))
    codes = [f"function f(x) {{ return {value}; }}" for value in ("0", "x * x", "2 * x", "x + x")]
    assert choice(functions, task, *codes) == codes[2]


def test_score_gives_the_rate_over_tasks_that_hide_a_test(tmp_path, capsys):
    tasks = {"won": TESTS, "lost": TESTS, "all shown": TESTS[:1]}
    codes = {"won": [BROKEN, ECHO, *RIGHT], "lost": [RIGHT[0], ECHO, ECHO, WRONG]}
    codes["all shown"] = [*RIGHT, *RIGHT]
    files = {
        "data": [{"id": key, "text": key, "tests": tests} for key, tests in tasks.items()],
        "samples": [{"task_id": key, "completion": code} for key in codes for code in codes[key]],
    }
    for name, rows in files.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = [f"--{name}={tmp_path / name}.jsonl" for name in files]
    assert main(["mbpp", "score", *flags, f"--output-dir={tmp_path / 'out'}", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["selected_pass_rate"], scores["selected_tasks"]) == (0.5, 2)
    assert (scores["pass@1"], scores["pass@4"]) == (pytest.approx(7 / 12), 1)


@pytest.mark.parametrize(
    ("script", "usual", "flags", "requests", "code", "told"),
    [
        ([BROKEN], RIGHT[0], [], 4, RIGHT[0], "3 of 4 samples pass"),
        ([SQUARE, RIGHT[1], CRASH, BROKEN], RIGHT[0], [], 7, RIGHT[1], "5 of 7 samples pass"),
        ([BROKEN], WRONG, [], 16, WRONG, "None of 16 samples passes"),
        ([BROKEN], RIGHT[0], ["--num-samples=1"], 1, BROKEN, "Verdict: syntax error"),
        ([BROKEN], RIGHT[0], ["--num-samples=2", "--temperature=1"], 2, RIGHT[0], "1 of 2"),
    ],
)
def test_generate_selects(script, usual, flags, requests, code, told, tmp_path, capsys):
    with StandIn() as server:
        server.script, server.answer = [f"```\n{one}\n```" for one in script], f"```\n{usual}\n```"
        flags = [*flags, f"--base-url={server.url}", "--concurrency=1", f"--output-dir={tmp_path}"]
        assert main(["mbpp", "generate", "Double.", f"--test={TESTS[0]}", "--json", *flags]) == 0
    out, err = capsys.readouterr()
    result = json.loads(out)
    assert (result["code"].strip(), len(result["samples"])) == (code, requests)
    assert len(server.requests) == requests
    assert told in err
