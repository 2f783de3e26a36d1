import pytest

from kcode.environments import cache
from kcode.environments.translation.environment import Translation
from kcode.environments.translation.problem import Check, Direction, Problem
from kcode.judging.extraction import Completion
from tests.environments.translation.conftest import Watched, episodes
from tests.environments.translation.jdk import needs_jdk

TO_PYTHON, TO_JAVA = Direction("java", "python"), Direction("python", "java")
DOUBLE = "print ( 2 * int ( input ( ) ) ) NEW_LINE"
CHECKS = (Check("2\n", ("4",)), Check("5\n", ("ten", "10")), Check("0\n", ("0",)))
PROBLEM = Problem("double", "", DOUBLE, CHECKS)


def scored(judge, lines, problems=None):
    judged = judge.judge(episodes(lines, problems or [PROBLEM] * len(lines)))
    return judge.summarize(judged), [judge.row(episode) for episode in judged]


def java(body):
    return f"public class Main {{ public static void main ( String [ ] a ) {{ {body} }} }}"


OUTPUTS = [  # The output, its verdict, and whether it passes the lax rule.
    (DOUBLE, "passed", True),
    ("print ( 2.0 * int ( input ( ) ) ) NEW_LINE", "wrong_answer", True),
    ("print ( 4 ) NEW_LINE", "wrong_answer", True),  # Right on the first test alone.
    ("print ( 5 ) NEW_LINE", "wrong_answer", False),
    (f"{DOUBLE} 1 / 0 NEW_LINE", "error", True),
    ("x = 1 NEW_LINE if x NEW_LINE INDENT print ( 4 ) NEW_LINE DEDENT", "syntax_error", False),
    ("", "syntax_error", False),
    ("NEW_LINE", "syntax_error", False),
    (Completion(DOUBLE, ended=False), "syntax_error", False),
]


def test_scores_worked_by_hand(toolchains):
    lines, verdicts, lax = zip(*OUTPUTS, strict=True)
    scores, rows = scored(Translation(toolchains, TO_PYTHON), lines)
    assert tuple(row["verdict"] for row in rows) == verdicts
    assert tuple(row["passes_lax"] for row in rows) == lax
    assert rows[2]["detail"] == "test 2: line 1 is '4', expected 'ten'"
    assert "empty" in rows[7]["detail"]
    assert "cut off" in rows[8]["detail"]
    assert scores["compile_rate"] == 5 / 9
    assert scores["pass_rate"] == scores["strict_pass_rate"] == 1 / 9
    assert scores["lax_pass_rate"] == 4 / 9
    assert scores["exact_match"] == 1 / 9
    assert scores["error_position"] == pytest.approx((5 + 2 / 5) / 9)
    assert scores["outputs_at_length_limit"] == 1
    counts = {verdict: count for verdict, count in scores["outcomes"].items() if count}
    assert counts == {"passed": 1, "wrong_answer": 3, "error": 1, "syntax_error": 4}
    low, high = scores["pass_rate_interval"]
    assert 0 < low < 1 / 9 < high < 5 / 9


def test_the_lax_rule_decides_the_pass_rate_and_the_verdicts(toolchains):
    lines, _, lax = zip(*OUTPUTS, strict=True)
    scores, rows = scored(Translation(toolchains, TO_PYTHON, "lax"), lines)
    assert tuple(row["verdict"] == "passed" for row in rows) == lax
    assert (scores["pass_rate"], scores["strict_pass_rate"]) == (4 / 9, 1 / 9)
    assert scores["outcomes"]["passed"] == 4


@needs_jdk
def test_java_is_forgiven_no_crash_and_no_type_error(toolchains):
    problem = Problem("four", "", "", (Check("", ("4",)),))
    bodies = ["", "throw new Error ( ) ;", "int x = true ;"]
    lines = [java(f"System . out . println ( 4 ) ; {body}") for body in bodies]
    _, rows = scored(Translation(toolchains, TO_JAVA, "lax"), lines, [problem] * 3)
    assert [row["verdict"] for row in rows] == ["passed", "error", "syntax_error"]


def test_a_rate_is_over_the_problems_that_can_give_it(toolchains):
    judge, bare = Translation(toolchains, TO_PYTHON), Problem("bare", "", "", (Check("", ()),))
    scores, rows = scored(judge, [DOUBLE, "pass", "("], [PROBLEM, bare, bare])
    assert [row["verdict"] for row in rows] == ["passed", "untested", "syntax_error"]
    assert (scores["programs"], scores["tested_programs"]) == (3, 1)
    assert scores["pass_rate"] == scores["exact_match"] == scores["bleu"] == 1
    scores, _ = scored(judge, ["pass"], [bare])
    absent = {key for key, value in scores.items() if value is None}
    rates = {"pass_rate", "pass_rate_interval", "strict_pass_rate", "lax_pass_rate"}
    assert absent == rates | {"bleu", "codebleu", "exact_match"}


def test_nothing_is_compiled_or_run_twice(toolchains):
    judge = Translation(toolchains, TO_PYTHON)
    first = scored(judge, [DOUBLE, DOUBLE])
    assert scored(judge, [DOUBLE, DOUBLE]) == first
    assert (len(toolchains.compiled), toolchains.ran) == (1, ["2\n", "5\n", "0\n"])
    other = Problem("other", "", "", (Check("2\n", ("5",)),))
    assert scored(judge, [DOUBLE], [other])[0]["pass_rate"] == 0


def test_a_full_cache_forgets_the_least_lately_used(toolchains, monkeypatch):
    monkeypatch.setattr(cache, "MOST_CHARACTERS", 5000)  # Two of these, with their sources.
    a, b, c = (Completion(letter * 1000) for letter in "abc")
    judge = Translation(toolchains, TO_PYTHON)
    for batch in ([a, b], [a], [c], [a], [b], [a, b, c, Completion("(")]):
        results = judge.builds(episodes(batch))
    assert [result.compilation.ok for result in results] == [True, True, True, False]
    assert "".join(source[0] for source in toolchains.compiled) == "abcbc("


def test_a_program_that_hangs_is_run_once():
    with Watched(["python"], timeout=0.3) as toolchains:
        line = "print ( 4 , flush = True ) NEW_LINE while True : pass NEW_LINE"
        scores, _ = scored(Translation(toolchains, TO_PYTHON), [line])
    assert (scores["outcomes"]["timeout"], scores["lax_pass_rate"]) == (1, 0)
    assert toolchains.ran == ["2\n"]
