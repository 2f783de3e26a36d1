"""The bundled tasks: sound, distinct, and not taken from a benchmark."""

import ast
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


def word_pairs(text):
    text = re.sub(r"^write a (python )?function (to|that)", "", text.lower())
    return set(itertools.pairwise(re.findall(r"\w+", text)))


def likeness(first, second):
    return len(first & second) / len(first | second)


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


def test_splits(starter):
    assert starter.sizes() == "220 train, 30 validation, 50 test"


def test_every_reference_passes_and_a_stub_does_not(starter):
    tasks = starter.split("all")
    stubs = [re.sub(r"(?m)^(def \w+\(.*\):)$", r"\1\n    return", task.code) for task in tasks]
    with Sandbox(SandboxSettings()) as sandbox:
        assert vet(tasks, sandbox, is_published=True).failing == []
        outcomes = sandbox.run([t.program(stub) for t, stub in zip(tasks, stubs, strict=True)])
    assert not {Verdict.PASSED, Verdict.SYNTAX_ERROR} & {outcome.verdict for outcome in outcomes}


def test_no_task_repeats_another(starter):
    tasks = starter.split("all")
    assert len({task.text for task in tasks}) == len({shape(task.code) for task in tasks}) == 300


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
def test_no_task_is_from_mbpp_or_humaneval(starter, real_data):
    mbpp = read_lines(real_data / "mbpp" / "mbpp.jsonl")
    with gzip.open(real_data / "humaneval" / "HumanEval.jsonl.gz") as stream:
        humaneval = [json.loads(line) for line in stream]
    texts = [word_pairs(each.get("text") or each["prompt"]) for each in mbpp + humaneval]
    shapes = {shape(each["code"]) for each in mbpp}
    shapes |= {shape(each["prompt"] + each["canonical_solution"]) for each in humaneval}
    asserts = {"".join(test.split()) for each in mbpp for test in each["test_list"]}

    def is_taken(task):
        pairs = word_pairs(task.text)
        return (
            shape(task.code) in shapes
            or any("".join(test.split()) in asserts for test in task.tests)
            or any(likeness(pairs, text) > 0.5 for text in texts)
        )

    assert [task.id for task in starter.split("all") if is_taken(task)] == []
    assert is_taken(load(real_data / "mbpp" / "sanitized-mbpp.json").by_id["11"])
