import pytest
from kcode.environments.translation.judge import Judge

from kcode.environments.translation import judge as judge_module
from kcode.environments.translation.problem import Check, Direction, Problem
from kcode.execution.settings import SandboxSettings
from kcode.execution.toolchains import Toolchains
from kcode.judging.extraction import Completion
from tests.tasks.translate.jdk import LANGUAGES, needs_jdk

TO_PYTHON, TO_JAVA = Direction("java", "python"), Direction("python", "java")
DOUBLE = "print ( 2 * int ( input ( ) ) ) NEW_LINE"
CHECKS = (Check("2\n", ("4",)), Check("5\n", ("ten", "10")), Check("0\n", ("0",)))
PROBLEM = Problem("double", "", DOUBLE, CHECKS)


class Watched(Toolchains):
    """Notes each source that is compiled, and each input that is run."""

    def __init__(self, languages, **settings):
        super().__init__(SandboxSettings(workers=1, allow_unconfined=True, **settings), languages)
        self.compiled, self.ran = [], []

    def compile(self, language, sources):
        self.compiled += sources
        return super().compile(language, sources)

    def run(self, language, scripts, *rest):
        self.ran += [stdin for script in scripts for stdin in script.stdins]
        return super().run(language, scripts, *rest)


@pytest.fixture(scope="module")
def opened():
    with Watched(LANGUAGES) as toolchains:
        yield toolchains


@pytest.fixture
def toolchains(opened):
    opened.compiled, opened.ran = [], []
    return opened


def scored(judge, lines, problems=None):
    outputs = [line if isinstance(line, Completion) else Completion(line) for line in lines]
    return judge.score(outputs, problems or [PROBLEM] * len(lines))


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
    scores, rows = scored(Judge(toolchains, TO_PYTHON), lines)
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
    scores, rows = scored(Judge(toolchains, TO_PYTHON, "lax"), lines)
    assert tuple(row["verdict"] == "passed" for row in rows) == lax
    assert (scores["pass_rate"], scores["strict_pass_rate"]) == (4 / 9, 1 / 9)
    assert scores["outcomes"]["passed"] == 4


@needs_jdk
def test_java_is_forgiven_no_crash_and_no_type_error(toolchains):
    problem = Problem("four", "", "", (Check("", ("4",)),))
    bodies = ["", "throw new Error ( ) ;", "int x = true ;"]
    lines = [java(f"System . out . println ( 4 ) ; {body}") for body in bodies]
    _, rows = scored(Judge(toolchains, TO_JAVA, "lax"), lines, [problem] * 3)
    assert [row["verdict"] for row in rows] == ["passed", "error", "syntax_error"]


def test_a_rate_is_over_the_problems_that_can_give_it(toolchains):
    judge, bare = Judge(toolchains, TO_PYTHON), Problem("bare", "", "", (Check("", ()),))
    scores, rows = scored(judge, [DOUBLE, "pass", "("], [PROBLEM, bare, bare])
    assert [row["verdict"] for row in rows] == ["passed", "untested", "syntax_error"]
    assert (scores["programs"], scores["tested_programs"]) == (3, 1)
    assert scores["pass_rate"] == scores["exact_match"] == scores["bleu"] == 1
    scores, _ = scored(judge, ["pass"], [bare])
    absent = {key for key, value in scores.items() if value is None}
    rates = {"pass_rate", "pass_rate_interval", "strict_pass_rate", "lax_pass_rate"}
    assert absent == rates | {"bleu", "codebleu", "exact_match"}


def test_nothing_is_compiled_or_run_twice(toolchains):
    judge = Judge(toolchains, TO_PYTHON)
    first = scored(judge, [DOUBLE, DOUBLE])
    assert scored(judge, [DOUBLE, DOUBLE]) == first
    assert (len(toolchains.compiled), toolchains.ran) == (1, ["2\n", "5\n", "0\n"])
    other = Problem("other", "", "", (Check("2\n", ("5",)),))
    assert scored(judge, [DOUBLE], [other]).scores["pass_rate"] == 0


def test_a_full_cache_forgets_the_least_lately_used(toolchains, monkeypatch):
    monkeypatch.setattr(judge_module, "_CACHE_SIZE", 5000)  # Two of these, with their sources.
    a, b, c = (Completion(letter * 1000) for letter in "abc")
    judge = Judge(toolchains, TO_PYTHON)
    for batch in ([a, b], [a], [c], [a], [b], [a, b, c, Completion("(")]):
        results = judge.compiles(batch)
    assert [result.ok for result in results] == [True, True, True, False]
    assert "".join(source[0] for source in toolchains.compiled) == "abcbc("


def test_a_program_that_hangs_is_run_once():
    with Watched(["python"], timeout=0.3) as toolchains:
        line = "print ( 4 , flush = True ) NEW_LINE while True : pass NEW_LINE"
        scores, _ = scored(Judge(toolchains, TO_PYTHON), [line])
    assert (scores["outcomes"]["timeout"], scores["lax_pass_rate"]) == (1, 0)
    assert toolchains.ran == ["2\n"]
