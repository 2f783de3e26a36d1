import json
import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kcode.execution.program import Case
from kcode.judging.oracles.about import About
from kcode.judging.task_tests import read_tests

ADD = "def add(a, b):\n    return a + b"
SCRIPT = "def main():\n    print(sum(map(int, input().split())))\nmain()"
ASSERTS = ["assert add('', 'b\\n') == 'b\\n'", "assert add(1, 2) == 3", 'assert add("\'", "")']


@pytest.mark.parametrize("spell", [list, json.dumps, repr, lambda tests: str(np.array(tests))])
def test_a_list_of_asserts_in_any_spelling(spell):
    assert read_tests(spell([*ASSERTS, ""])).tests == tuple(ASSERTS)


@pytest.mark.parametrize("script", ["\n".join(ASSERTS), "[a, b] = 1, 2\nassert add(a, b) == 3"])
def test_a_script_is_one_test(script):
    assert read_tests(script).tests == (script,)


@pytest.mark.parametrize("setup", ["import a\nimport b", ["import a", "import b"]])
def test_setup_is_text_or_lines(setup):
    assert read_tests(ASSERTS, setup, ADD).setup == "import a\nimport b"


@pytest.mark.parametrize(
    ("tests", "reference", "function", "expected"),
    [
        ([[[1, 2], 3]], ADD, None, "add(1, 2) == 3"),
        ("[((1, 2), 3)]", ADD, None, "add(1, 2) == 3"),
        ([{"Input": [1, 2], "expected": 3}], ADD, None, "add(1, 2) == 3"),
        ({"input": [1, 2], "output": 3}, ADD, None, "add(1, 2) == 3"),
        ([[{"b": 1, "a": 2}, 3]], ADD, None, "add(b=1, a=2) == 3"),
        ({"inputs": [[1, 2]], "outputs": [3], "fn_name": "add"}, "", None, "add(1, 2) == 3"),
        ([[[1, 2], 3]], "", "add", "add(1, 2) == 3"),
        ([[[1, 2], 3]], "def total(xs): return sum(xs)", None, "total([1, 2]) == 3"),
        ([["ab", "ba"]], '"""Doc."""\ndef flip(s): return s[::-1]', None, "flip('ab') == 'ba'"),
        ([[1, 2]], f"def twice(x): return add(x, x)\n{ADD}", None, "twice(1) == 2"),
        ([[0, 0]], "def down(n): return n and down(n - 1)", None, "down(0) == 0"),
    ],
)
def test_pairs_become_calls(tests, reference, function, expected):
    assert read_tests(tests, "", reference, function).tests == (f"assert {expected}",)


def test_one_reading_serves_all_of_a_tasks_pairs():
    program = read_tests([[[5], 5], [[1, 2], 3]], reference="def total(xs): return sum(xs)")
    assert program.tests == ("assert total([5]) == 5", "assert total([1, 2]) == 3")


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
        max_leaves=5,
    )
)
@example(["", math.inf, "it's inf", -math.inf, "\\", "inf \"'"])
def test_any_json_value_reaches_the_function_unchanged(value):
    (test,) = read_tests([[[value], value]], function="f").tests
    received = []
    exec(test, {"_About": About, "f": lambda argument: received.append(argument) or value})
    assert received == [value]


@pytest.mark.parametrize("reference", [SCRIPT, ""])
def test_pairs_for_a_script_are_standard_input_and_output(reference):
    program = read_tests([["1 2\n", "3\n"], {"stdin": 4, "stdout": 4}], reference=reference)
    assert (program.tests, program.cases) == ((), (Case("1 2\n", "3\n"), Case("4", "4")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "there are no tests"),
        ((" ",), "there are no tests"),
        (("[]",), "there are no tests"),
        ((5,), "the tests are 5"),
        ((ASSERTS, 5), "the setup is 5"),
        (('["assert f(1)",',), "test 1 is not valid Python"),
        ((["assert f(1)", [1, 2]],), r"'assert f\(1\)' is not \[input, output\]"),
        (([[1, 2, 3]],), r"\[1, 2, 3\] is not \[input, output\]"),
        (({"inputs": [1, 2], "outputs": [1]},), "lists of one length"),
        (([["1 2", 3]], "", ADD), r"do not fit add\(a, b\)"),
        (([[1, 2]], "", f"{ADD}\ndef g(x): pass"), "any of add, g.*`entry_point`"),
        (([[[1, 2], 3]],), "not the text of standard input.*`entry_point`"),
        (([[1, 2]], "", "", "f(x)"), r"entry point is 'f\(x\)'"),
        ((["assert f(1)", "assert f(“a”)"],), "test 2 is not valid Python.*“"),
        ((["assert f(1)\0"],), "test 1 is not valid Python"),
        ((["assert " + "-" * 100_000 + "1"],), "test 1 is not valid Python"),
        ((ASSERTS, "import"), "the setup is not valid Python"),
        (("def check(f): assert f()",), "define `check` and never run it.*`entry_point`"),
        (([["1", "\n"]],), "an empty program would pass"),
    ],
)
def test_bad_tests_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_tests(*arguments)
