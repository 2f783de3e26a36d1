import math

import pytest

from kcode.environments.rewards import named_rewards
from kcode.environments.translation.environment import Translation
from kcode.environments.translation.forms import compile_unit
from kcode.environments.translation.problem import Check, Direction, Problem
from kcode.environments.translation.rewards import REWARDS, languages, recites
from kcode.errors import InputError, KcodeError
from kcode.judging.extraction import Completion
from tests.environments.translation.conftest import episodes
from tests.environments.translation.jdk import java_row, needs_jdk

TO = {"python": Direction("java", "python"), "java": Direction("python", "java")}
J = (
    "public class Main { public static void main ( String [ ] args ) { int x = 1 ; "
    "System . out . println ( x ) ; } }"
)
P = "x = 1 NEW_LINE if x : NEW_LINE INDENT print ( x ) NEW_LINE DEDENT"
ONE = "print ( 1 ) NEW_LINE"
PROBLEM = Problem("one", J, P, (Check("", ("1",)),))

# J's content is `x = 1 print x`, which has 12 n-grams, and P's is `x = 1 if x print x`.
TABLE = [  # Language, output, reference, (h, r, e), the compiler's verdict, and the fidelity.
    java_row(J, J, (31, 31, None), 2, 1),
    java_row(J.replace("= 1", "="), J, (30, 31, 19), (1 + 2 / 5) / 2, 6**2 / (9 * 12)),
    java_row(J.replace("( x )", "( y )"), J, (31, 31, 27), (1 + 4 / 6) / 2, 10**2 / 12**2),
    ("python", P.replace(" :", ""), P, (4, 4, 2), (1 + 3 / 8) / 2, 1),
    ("python", ONE, " ".join([ONE] * 6), (2, 7, None), 2, 3**2 / (3 * 33)),
]


@pytest.fixture
def judge(toolchains):
    return Translation(toolchains, TO["python"], "lax")


def build_rewards(words, judge, problems):
    """As a phase of RL does."""
    rewards = named_rewards(words, judge, {})
    assert judge.rewardable(problems, rewards.parts) == problems
    return rewards


def earned(words, judge, outputs, problems):
    rewarded = build_rewards(words, judge, problems)(episodes(outputs, problems))
    return {name: [one.rewards[name] for one in rewarded] for name in rewarded[0].rewards}


@pytest.mark.parametrize(("language", "line", "reference", "hre", "verdict", "alike"), TABLE)
def test_a_table_that_was_worked_by_hand(
    toolchains, language, line, reference, hre, verdict, alike
):
    judge = Translation(toolchains, TO[language])
    [build] = judge.builds(episodes([line]))
    assert (build.length, compile_unit(reference, language).length, build.error) == hre
    rewards = earned(["compile", "compiler"], judge, [line], [Problem("", "", reference)])
    assert rewards == {name: [pytest.approx(verdict * alike**2)] for name in rewards}


def test_only_compiler_minds_a_length_over_the_references(judge):
    rewards = earned(["compile", "compiler"], judge, [f"{P} NEW_LINE pass NEW_LINE"], [PROBLEM])
    assert rewards == {"compile": [2], "compiler": [pytest.approx(2 * math.exp(-(1.5**2) / 2))]}


@needs_jdk
def test_a_syntax_error_in_a_batch_hides_no_type_error(toolchains):
    lines = [row.values[1] for row in TABLE[:3]]
    builds = Translation(toolchains, TO["java"]).builds(episodes(lines))
    assert [build.error for build in builds] == [None, 19, 27]


@needs_jdk
def test_the_reference_earns_the_most_and_an_empty_or_cut_off_output_nothing(judge):
    outputs = [P, "", " ", Completion(P, ended=False)]
    rewards = earned(REWARDS, judge, outputs, [PROBLEM] * 4)
    best = {"compiler": 2, "compile": 2, "tests": 1, "codebleu": 1, "equivalence": 1}
    assert rewards == {name: [pytest.approx(most), 0, 0, 0] for name, most in best.items()}


def test_the_tests_reward_is_strict_whatever_the_match(judge):
    outputs = [P, P.replace("( x", "( - x"), f"{P} 1 / 0 NEW_LINE"]
    assert earned(["tests"], judge, outputs, [PROBLEM] * 3) == {"tests": [1, 0.1, 0.1]}


def test_codebleu_is_of_each_output_alone(judge):
    near, far = P.replace("x", "y"), "import os NEW_LINE"
    values = earned(["codebleu"], judge, [near, far], [PROBLEM] * 2)["codebleu"]
    assert 1 > values[0] > values[1] >= 0
    assert earned(["codebleu"], judge, [near], [PROBLEM])["codebleu"] == values[:1]


@pytest.mark.parametrize("name", ["compiler", "codebleu", "tests"])
def test_a_reward_that_the_data_cannot_feed(judge, caplog, name):
    bare = Problem("bare", J, "", (Check("", ()),))
    with pytest.raises(InputError, match=f"--reward={name} needs .* none of the 2 training"):
        build_rewards(["compile", name], judge, [bare, bare])
    values = earned([name], judge, [P] * 3, [PROBLEM, PROBLEM, bare])[name]
    assert values[0] > values[2] == 0
    assert "always 0 for 1 of the 3" in caplog.text


@needs_jdk
def test_no_verdict_earns_nothing_and_is_reported_once(judge, caplog):
    problems = [PROBLEM, Problem("broken", "class {", "")]
    rewards = build_rewards(["equivalence=3"], judge, problems)
    for _ in range(2):
        assert [one.reward for one in rewards(episodes([P] * 2, problems))] == [3, 0]
    assert caplog.text.count("no verdict on 1 of this batch's 2 programs, such as broken") == 1


def test_a_users_function_sees_ordinary_source(judge, tmp_path, monkeypatch):
    (tmp_path / "translate_rewards.py").write_text(
        "def calls(outputs, problems):\n"
        "    return [('    print(x)' in text.splitlines()) / text.ended for text in outputs]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    name = "translate_rewards:calls"
    assert earned([name], judge, [P, ONE], [PROBLEM] * 2) == {name: [1, 0]}
    with pytest.raises(KcodeError, match=r"ZeroDivisionError.* on example one"):
        earned([name], judge, [Completion(P, ended=False)], [PROBLEM])


def test_only_equivalence_needs_the_sources_toolchain():
    assert languages(["compiler", "tests=2", "my:equivalence"], TO["python"]) == {"python"}
    assert languages(["Equivalence=0.5"], TO["python"]) == {"java", "python"}


def test_spelling_out_the_other_languages_booleans_recites_nothing():
    problem = Problem("one", "print ( a == b ) NEW_LINE print ( a + b ) NEW_LINE")
    truth, total = [Check("", ("True",))], [Check("", ("True 42",))]
    assert not recites('System.out.println(a == b ? "True" : "False");', "java", problem, truth)
    assert recites('System.out.println("True 42");', "java", problem, total)
