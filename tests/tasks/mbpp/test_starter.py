"""The bundled tasks: sound, distinct, and not taken from a benchmark."""

import ast
import collections
import functools
import gzip
import itertools
import json
import re

import pytest

from kcode.environments.programs.vetting import vet
from kcode.execution.program import Verdict
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from tests.tasks.mbpp.task_files import load, read_lines


@pytest.fixture(scope="module")
def starter():
    return load("starter")


@pytest.fixture(scope="module")
def practice():
    return load("practice")


def word_pairs(text):
    text = re.sub(r"^write a (python )?function (to|that)", "", text.lower())
    return set(itertools.pairwise(re.findall(r"\w+", text)))


@functools.cache
def shape(code):
    """A program's syntax tree, without its docstrings and the names that it chose."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.body = node.body[bool(ast.get_docstring(node)) :]
            node.name, node.returns = "f", None
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.arg, node.annotation = names.setdefault(node.arg, f"v{len(names)}"), None
        elif isinstance(node, ast.Name) and (node.id in names or isinstance(node.ctx, ast.Store)):
            node.id = names.setdefault(node.id, f"v{len(names)}")
    return ast.dump(tree)


class Benchmarks:
    """The wording, solutions and asserts of MBPP and HumanEval."""

    def __init__(self, folder):
        mbpp = read_lines(folder / "mbpp" / "mbpp.jsonl")
        with gzip.open(folder / "humaneval" / "HumanEval.jsonl.gz") as stream:
            humaneval = [json.loads(line) for line in stream]
        self.shapes = {shape(each["code"]) for each in mbpp}
        self.shapes |= {shape(each["prompt"] + each["canonical_solution"]) for each in humaneval}
        self.asserts = {"".join(test.split()) for each in mbpp for test in each["test_list"]}
        self.texts = [word_pairs(each.get("text") or each["prompt"]) for each in mbpp + humaneval]
        self.texts_with = collections.defaultdict(list)
        for index, pairs in enumerate(self.texts):
            for pair in pairs:
                self.texts_with[pair].append(index)

    def have_wording(self, text):
        """Whether one of their texts has a Jaccard similarity above a half to this one."""
        pairs = word_pairs(text)
        shared = collections.Counter(index for pair in pairs for index in self.texts_with[pair])
        return any(n / (len(pairs) + len(self.texts[i]) - n) > 0.5 for i, n in shared.items())

    def have(self, task):
        return (
            shape(task.code) in self.shapes
            or any("".join(test.split()) in self.asserts for test in task.tests)
            or self.have_wording(task.text)
        )


def assert_sound(tasks):
    """Vetting finds no fault, every reference passes, and a stub does not."""
    stubs = [re.sub(r"(?m)^(def \w+\(.*\):)$", r"\1\n    return", task.code) for task in tasks]
    with Sandbox(SandboxSettings()) as sandbox:
        vetted = vet(tasks, sandbox)
        outcomes = sandbox.run([t.program(stub) for t, stub in zip(tasks, stubs, strict=True)])
    assert (vetted.failing, vetted.left_out) == ([], {})
    assert not {Verdict.PASSED, Verdict.SYNTAX_ERROR} & {outcome.verdict for outcome in outcomes}


def test_splits(starter, practice):
    assert starter.sizes() == "220 train, 30 validation, 50 test"
    assert practice.sizes() == "1914 train, 150 validation, 150 test"
    assert practice.name == "kcode's practice tasks"


def test_a_sample_of_the_tasks_is_sound(starter, practice):
    assert_sound(starter.split("all")[::10] + practice.split("all")[::100])


@pytest.mark.slow
def test_every_starter_reference_passes(starter):
    """`benchmarks/task_overlap.py` runs all of the practice tasks'."""
    with Sandbox(SandboxSettings()) as sandbox:
        assert vet(starter.split("all"), sandbox, is_published=True).failing == []


def test_no_task_repeats_another(starter, practice):
    tasks = starter.split("all") + practice.split("all")
    assert len({task.id for task in tasks}) == len(tasks)
    assert len({task.text for task in tasks}) == len(tasks)
    assert len({shape(task.code) for task in tasks}) == len(tasks)


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
def test_no_task_is_from_mbpp_or_humaneval(starter, practice, real_data):
    benchmarks = Benchmarks(real_data)
    tasks = starter.split("all") + practice.split("all")
    assert [task.id for task in tasks if benchmarks.have(task)] == []
    taken = load(real_data / "mbpp" / "sanitized-mbpp.json").by_id["11"]
    assert benchmarks.have(taken)
    assert benchmarks.have_wording(f"{taken.text} Be brief.")
