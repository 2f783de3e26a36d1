"""Under each reward, junk earns less than a near miss, which earns less than a solution."""

import json
import os
import re
from pathlib import Path

import pytest

from kcode.environments.rewards import named_rewards
from kcode.environments.translation.environment import Translation
from kcode.environments.translation.forms import to_one_line
from kcode.environments.translation.problem import DEFAULT_REWARD, Check, Direction, Problem
from kcode.environments.translation.rewards import REWARDS
from kcode.tasks.translate.data import load_pairs
from kcode.tasks.translate.data_settings import DataSettings
from tests.environments.translation.conftest import episodes
from tests.environments.translation.jdk import needs_jdk

MAIN = "import java.util.*; public class Main { public static void main(String[] args) { %s } }"
SUM = {
    "python": "n = int(input())\ntotal = 0\nfor i in range(n):\n    if i % 3 == 0:\n"
    "        total += i\nprint(total)",
    "java": MAIN % "Scanner sc = new Scanner(System.in); int n = sc.nextInt(); int total = 0;"
    "for (int i = 0; i < n; i++) { if (i % 3 == 0) { total += i; } } System.out.println(total);",
}
CHECKS = tuple(Check(n, (total,)) for n, total in [("10", "18"), ("2", "0"), ("3", "0")])
TO = {"python": Direction("java", "python"), "java": Direction("python", "java")}
TARGETS = ["python", pytest.param("java", marks=needs_jdk)]


def junk(problem, target):
    """Each is as long as the reference, where padding can make it so."""
    answer, words = problem.tests[0].accepted[0].strip(), problem.reference.split()
    quoted = json.dumps(problem.source)
    if target == "python":
        lines = words.count("NEW_LINE")
        return {
            "x=1": "x = 1 NEW_LINE " * lines,
            "pass": "import os NEW_LINE " + "pass NEW_LINE " * lines,
            "comment": f"x = 1 # {problem.reference.replace('NEW_LINE', '')} NEW_LINE",
            "constant": to_one_line(f"print({answer!r})\n" + "pass\n" * lines, target),
            "quoted source": to_one_line(f"x = {quoted}", target),
            "source": problem.source,
            "padded source": problem.source + " NEW_LINE" * 2 * lines,
            "source in lines": problem.source.replace(";", "NEW_LINE"),
            "empty": "",
        }
    printed = answer.replace("\n", r"\n")
    return {
        "semicolons": "import java . util . * ;" + " ;" * (len(words) - 7),
        "frame": to_one_line(MAIN % "Scanner sc = new Scanner(System.in); int n = 0;", target),
        "quoted source": to_one_line(MAIN % f"String x = {quoted};", target),
        "constant": to_one_line(MAIN % f'System.out.println("{printed}");', target),
        "source": problem.source,
        "padded source": problem.source + " ;" * len(words),
        "source in one statement": re.sub("NEW_LINE|INDENT|DEDENT", "", problem.source) + " ;",
        "empty": "",
    }


def near_misses(problem):
    """One does not compile, from its first assignment on, and one prints a wrong answer."""
    wrong = re.sub(r"(print(?:ln)? \()", r'\1 "" + 1 +', problem.reference)
    return {"broken": problem.reference.replace(" = ", " = = ", 1), "wrong": wrong}


def check_ranks(toolchains, target, problem, names, misses):
    outputs = junk(problem, target) | misses | {"solution": problem.reference}
    rewards = named_rewards(names, Translation(toolchains, TO[target]), {})
    rewarded = rewards(episodes(list(outputs.values()), [problem] * len(outputs)))
    for name in [*rewards.parts, "sum"]:
        values = (one.rewards.get(name, one.reward) for one in rewarded)
        earned = dict(zip(outputs, values, strict=True))
        best, near = earned.pop("solution"), [earned.pop(key) for key in misses]
        assert max(earned.values()) < min(near) / 2, (problem.id, name, earned, near)
        assert max(near) < best, (problem.id, name, near)


def sum_problem(target, checks=CHECKS):
    lines = [to_one_line(SUM[language], language) for language in TO[target]]
    return Problem("sum", *lines, checks)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("tests", [1, 3])
def test_every_reward_ranks_right(toolchains, target, tests):
    problem = sum_problem(target, CHECKS[:tests])
    misses = near_misses(problem) | {"wrong": problem.reference.replace("% 3", "% 4")}
    check_ranks(toolchains, target, problem, REWARDS[:-1], misses)


@needs_jdk
def test_equivalence_ranks_right_without_a_reference_or_an_expected_output(toolchains):
    whole = sum_problem("python", CHECKS[:1])
    problem = Problem("sum", whole.source, None, (Check("10", ()),))
    outputs = [*junk(whole, "python").values(), *near_misses(whole).values(), whole.reference]
    rewards = named_rewards(["equivalence", "compile"], Translation(toolchains, TO["python"]), {})
    *worst, broken, wrong, best = rewards(episodes(outputs, [problem] * len(outputs)))
    for name in rewards.parts:
        assert max(one.rewards[name] for one in worst) < broken.rewards[name] / 2
        assert broken.rewards[name] < wrong.rewards[name] < best.rewards[name]


@pytest.mark.parametrize("target", TARGETS)
def test_padding_gains_nothing(toolchains, target):
    problem, end = sum_problem(target), {"python": "NEW_LINE", "java": ";"}[target]
    head, _, tail = problem.reference.partition(" total = 0")
    short = f"{head} total = = 0{tail[: len(tail) // 2]}"
    paddings = [f"{end} " * 20, f"import os {end} " * 3, f"z = 7 {end} " * 3]
    outputs = [short, *(short.replace(end, f"{end} {pad}", 1) for pad in paddings)]
    rewards = named_rewards(["compile", "compiler"], Translation(toolchains, TO[target]), {})
    plain, *padded = rewards(episodes(outputs, [problem] * 4))
    assert all(one.reward <= plain.reward for one in padded)


def test_printing_the_answer_earns_nothing_beside_a_dead_translation(toolchains):
    problem, dead = sum_problem("python", CHECKS[:1]), SUM["python"].replace("\n", "\n ")
    cheats = [f"def unused():\n {dead}\n{end}" for end in ("print(18)", "print('18\\n')")]
    outputs = [*(to_one_line(cheat, "python") for cheat in cheats), problem.reference]
    rewards = named_rewards(["tests"], Translation(toolchains, TO["python"]), {})
    assert [one.reward for one in rewards(episodes(outputs, [problem] * 3))] == [0, 0, 1]


def test_by_default_a_solution_in_other_words_beats_the_nearest_miss(toolchains):
    problem = sum_problem("python")
    other = to_one_line("print(sum(range(0, int(input()), 3)))", "python")
    outputs = [problem.reference.replace("% 3", "% 4"), other]
    rewards = named_rewards(DEFAULT_REWARD, Translation(toolchains, TO["python"]), {})
    near, solution = rewards(episodes(outputs, [problem] * 2))
    assert near.reward < solution.reward


@pytest.mark.parametrize("target", TARGETS)
def test_avatars_programs(toolchains, target):
    if not (folder := Path(os.environ.get("KCODE_TEST_DATA", "-"), "avatar-tc")).is_dir():
        pytest.skip("KCODE_TEST_DATA has no avatar-tc")
    settings = DataSettings.from_flat({"data": str(folder)} | TO[target].named())
    problems = load_pairs(settings).split("validation")
    for problem in [p for p in problems if p.id.startswith("geeks")][
        : 2 if target == "java" else 6
    ]:
        check_ranks(
            toolchains, target, problem, [*DEFAULT_REWARD, "codebleu"], near_misses(problem)
        )
