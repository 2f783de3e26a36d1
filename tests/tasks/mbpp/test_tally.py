"""The `tally` tasks, and the `prelude` field by which their library reaches programs."""

import ast
import itertools
import re

import pytest

from kcode.data.tally.library import Tally
from kcode.environments.programs.vetting import vet
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from tests.tasks.mbpp.task_files import load
from tests.tasks.mbpp.test_starter import assert_sound


@pytest.fixture(scope="module")
def tally():
    return load("tally")


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(SandboxSettings(workers=1)) as opened:
        yield opened


def calls(task):
    return re.findall(r"\.(\w+)\((\w*)\)", task.code)


def methods(task):
    return [method for method, _ in calls(task)]


def cases(task):
    """The list, the other arguments by name, and the answer of each test."""
    names = [argument.arg for argument in ast.parse(task.code).body[0].args.args[1:]]
    for test in task.tests:
        given, answer = re.fullmatch(r"assert \w+\((.*)\) == (.*)", test).groups()
        values, *others = ast.literal_eval(f"{given},")
        yield values, dict(zip(names, others, strict=True)), ast.literal_eval(answer)


def passes(chain, tests):
    for values, arguments, answer in tests:
        result = Tally(values)
        try:
            for method, n in chain:
                result = getattr(result, method)(*([int(arguments.get(n, n))] if n else []))
        except (ValueError, IndexError):
            return False
        if result != answer:
            return False
    return True


def test_the_tasks_never_change(tally):
    assert tally.sizes() == "640 train, 100 validation, 200 test"
    assert tally.fingerprint == "36d7a3ac05642b64"


def test_the_library_does_what_the_tasks_say():
    numbers = Tally([3, -2, 3, 3, 6, 1])
    by_hand = {
        "above": [6],
        "below": [-2, 1],
        "without": [-2, 6, 1],
        "first": [3, -2, 3],
        "last": [3, 6, 1],
        "skip": [3, 6, 1],
        "add": [6, 1, 6, 6, 9, 4],
        "multiply": [9, -6, 9, 9, 18, 3],
    }
    assert {name: getattr(numbers, name)(3).items() for name in by_hand} == by_hand
    assert numbers.last(1).items() == [1]
    by_hand = {
        "even": [-2, 6],
        "odd": [3, 3, 3, 1],
        "unique": [3, -2, 6, 1],
        "sort": [-2, 1, 3, 3, 3, 6],
        "reverse": [1, 6, 3, 3, -2, 3],
        "square": [9, 4, 9, 9, 36, 1],
    }
    assert {name: getattr(numbers, name)().items() for name in by_hand} == by_hand
    by_hand = {"total": 8, "count": 4, "largest": 6, "smallest": -2}
    assert {name: getattr(numbers.unique(), name)() for name in by_hand} == by_hand


def test_held_out_tasks_combine_methods_in_new_ways(tally):
    train, validation, test = map(tally.split, ("train", "validation", "test"))
    pairs = {pair for task in train for pair in itertools.pairwise(methods(task))}
    for task in validation + test:
        assert not pairs.issuperset(itertools.pairwise(methods(task))), task.id
    for one, other in itertools.combinations((train, validation, test), 2):
        assert {frozenset(methods(t)) for t in one}.isdisjoint(frozenset(methods(t)) for t in other)
    assert len({task.text for task in train + validation + test}) == len(tally.by_id)


def test_no_training_solution_solves_a_held_out_task_even_with_its_arguments(tally):
    known = {}
    for chain in map(calls, tally.split("train")):
        known.setdefault(sum(bool(n) for _, n in chain), []).append(chain)
    for task in tally.split("validation") + tally.split("test"):
        own, tests = [n for _, n in calls(task) if n], list(cases(task))
        assert passes(calls(task), tests)
        for chain in known[len(own)]:
            arguments = iter(own)
            assert not passes([(m, n and next(arguments)) for m, n in chain], tests), task.id


def test_the_hidden_tests_fail_a_program_that_leaves_a_step_out(tally):
    for task in tally.split("all"):
        chain, hidden = calls(task), list(cases(task))[1:]
        assert len(hidden) >= 4
        assert passes(chain, hidden)
        assert not any(passes(chain[:i] + chain[i + 1 :], hidden) for i in range(len(chain) - 1))


def test_a_sample_of_the_tasks_passes_the_vetting_that_a_run_spares_them(tally):
    assert tally.is_published
    assert_sound(tally.split("all")[::100])


def test_a_program_need_not_use_the_library(tally, sandbox):
    task = next(t for t in tally.split("train") if methods(t) == ["square", "items"])
    head = task.code.partition("(")[0]
    programs = [f"{head}(xs): return [x ** {power} for x in xs]" for power in (2, 3)]
    outcomes = sandbox.run([task.program(code) for code in programs])
    assert [outcome.verdict for outcome in outcomes] == ["passed", "wrong_answer"]


def test_a_task_file_gives_programs_a_prelude(tmp_path, sandbox):
    row = {"text": "Add the tax.", "tests": ["assert gross(10) == 12", "assert gross(5) == 6"]}
    rows = [row | {"prelude": f"def tax(net): return net // {n}"} for n in (5, 2)] + [row]
    sets = [load(tmp_path / f"{i}.jsonl", [one]) for i, one in enumerate(rows)]
    assert len({each.fingerprint for each in sets}) == 3
    tasks = [each.split("all")[0] for each in sets]
    assert vet(tasks[:1], sandbox).left_out == {}
    outcomes = sandbox.run([task.program("def gross(n): return n + tax(n)") for task in tasks])
    assert [outcome.verdict for outcome in outcomes] == ["passed", "wrong_answer", "error"]
    assert not outcomes[0].is_shared
