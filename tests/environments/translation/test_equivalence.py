import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcode.environments.translation.environment import Translation
from kcode.environments.translation.equivalence import observed_checks, variations
from kcode.environments.translation.forms import to_one_line
from kcode.environments.translation.problem import Check, Direction, Problem
from kcode.execution.settings import SandboxSettings
from kcode.execution.toolchains import Toolchains
from tests.environments.translation.conftest import episodes
from tests.environments.translation.jdk import LANGUAGES, needs_jdk

HALVE = """
public class Halve {
    public static void main(String[] args) {
        System.out.println(new java.util.Scanner(System.in).nextInt() / 2);
    }
}
"""


def problem(source, *stdins, language="python"):
    return Problem("p", to_one_line(source, language), "", tuple(Check(s, ()) for s in stdins))


def outputs(*sources):
    return [to_one_line(source, "python") for source in sources]


@needs_jdk
def test_the_share_of_inputs_that_agree(toolchains):
    judge = Translation(toolchains, Direction("java", "python"))
    halve = problem(HALVE, "-7", "-4", "0", "1", language="java")
    translations = outputs(
        "print(int(int(input()) / 2))",
        "print(int(input()) // 2)",  # Rounds down, where Java rounds to zero.
        "print(int(input()) / 2)",
        "print(int(int(input()) / 2)); exit(1)",
        "if",
    )
    assert judge.equivalent(episodes(translations, [halve] * 5)) == [1, 0.75, 0, 0, 0]


@needs_jdk
def test_variations_catch_a_translation_that_knows_only_the_given_answer(toolchains):
    judge = Translation(toolchains, Direction("java", "python"))
    translations = outputs("print(int(input()) // 2)", "print(500)")
    halve = problem(HALVE, "1000\n", language="java")
    assert judge.equivalent(episodes(translations, [halve] * 2)) == [1, 0.25]


@pytest.mark.parametrize(
    ("source", "honest", "constant"),
    [
        ("n = 12\nprint(n * n)", "print(pow(12, 2))", "n = 12\nprint(144)"),
        ("def f(s): print(len(s))\nf('len')", 'print(len("len"))', "print(3)"),
        ("print(sum([4, 9, 25]), 'a 9')", "print(4 + 9 + 25, 'a 9')", "print('38 a 9')"),
    ],
)
def test_a_constant_does_not_behave_like_a_source_without_input(
    toolchains, source, honest, constant
):
    judge = Translation(toolchains, Direction("python", "python"))
    some = episodes(outputs("if", "print(0)", constant, honest), [problem(source)] * 4)
    compared = judge.compared(some)
    assert [one.agreement for one in compared] == [0, 0, 1, 1]
    assert [one.equivalent for one in compared] == [False, False, False, True]
    assert [one.standing for one in judge.behaviours(some, sees_all=True)] == [0, 0.25, 0.25, 1]


def test_restating_a_literal_is_no_fault_but_ranks_lower(toolchains):
    judge = Translation(toolchains, Direction("python", "python"))
    source = problem("a = 7\nb = 30\nprint(a * b)")
    [restated] = judge.compared(episodes(outputs("print(7 * 3 * 10)"), [source]))
    assert (restated.equivalent, restated.followed) == (True, (False, True, False, True))
    assert restated.standing < 1
    [plain] = judge.compared(episodes(outputs("print('Hi')"), [problem("print('Hi')")]))
    assert (plain.equivalent, plain.followed, plain.standing) == (True, (), 1)


@pytest.mark.parametrize(
    "source",
    [
        "import random; print(random.random())",
        "import time; print(time.time_ns())",
        "print(list(set('abcdefghij')))",
        "print(1); 1 / 0",
        "print(' ')",
        "def f(): return 1",
        "print(input())",
        "if",
    ],
)
def test_a_source_that_varies_fails_or_is_silent_gives_no_verdict(toolchains, source):
    steady = problem("print(1)")
    seen = observed_checks(toolchains, "python", [problem(source), steady])
    assert seen == [(), (Check("", ("1\n",)),)]


def test_varying_on_one_input_is_enough(toolchains):
    source = "import os; print(os.urandom(8 * (input() == 'b')))"
    seen = observed_checks(toolchains, "python", [problem(source, "a", "b"), problem(source, "a")])
    assert [len(checks) for checks in seen] == [0, 1]


def test_inputs_that_the_source_refuses_are_left_out(toolchains):
    source = "assert input() == '1000'; print('yes')"
    [seen] = observed_checks(toolchains, "python", [problem(source, "no", "1000", "1000")])
    assert seen == (Check("1000", ("yes\n",)),)


def test_silence_on_one_input_is_compared_too(toolchains):
    judge = Translation(toolchains, Direction("python", "python"))
    source = problem("if int(input()): print(1)", "1", "0")
    assert judge.equivalent(episodes(outputs("print(1)"), [source])) == [0.5]


def test_comments_and_semicolons_are_no_program(toolchains):
    texts = ["# nothing NEW_LINE", "# a NEW_LINE x = 1 NEW_LINE"]
    judge = Translation(toolchains, Direction("java", "python"))
    assert [build.compilation.ok for build in judge.builds(episodes(texts))] == [False, True]
    if "java" in LANGUAGES:
        [build] = Translation(toolchains, Direction("python", "java")).builds(episodes(["; ;"]))
        assert not build.compilation.ok


def test_a_translation_that_hangs_on_any_input_agrees_on_none(toolchains, monkeypatch):
    short = SandboxSettings(workers=1, timeout=0.3, allow_unconfined=True)
    judge = Translation(toolchains, Direction("python", "python"))
    hangs = outputs("x = input()\nwhile x == 'b': pass\nprint(x)") * 2
    problems = [problem("print(input())", "a", "b", "c"), problem("pass")]
    with Toolchains(short, ["python"]) as impatient:
        patient_run = toolchains.run

        def run(language, scripts, *rest, **options):
            endless = any("while" in s.source and s.stdins == ("b",) for s in scripts)
            return (impatient.run if endless else patient_run)(language, scripts, *rest, **options)

        monkeypatch.setattr(toolchains, "run", run)
        assert judge.equivalent(episodes(hangs, problems)) == [0, None]


def test_counts_and_end_marks_stay():
    for stdin in ["", "word", "1.5 -20 0 007", "5 1 1 0 1 1", "7\nabacaba\n", "3\na\nb\nc\n"]:
        assert variations([stdin]) == []


@given(st.lists(st.lists(st.integers(-5, 10**6), min_size=1, max_size=9), min_size=1, max_size=4))
def test_a_variation_keeps_the_shape_and_no_number_grows(rows):
    stdin = "".join(f"{len(row)}\n{' '.join(map(str, row))}\n" for row in rows)
    assert variations([stdin]) == variations([stdin])
    for varied in variations([stdin]):
        lines = [[int(word) for word in line.split()] for line in varied.splitlines()]
        assert lines[::2] == [[len(row)] for row in rows]
        for new, old in zip(lines[1::2], rows, strict=True):
            assert all(a == b or 0 < a < b for a, b in zip(new, old, strict=True))
