"""Reading tests, and finding code in replies."""

import json
import textwrap

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from kcode.judging.extraction import extract_code
from kcode.judging.task_tests import read_tests
from kcode.judging.values import unpacked
from tests.parsers.strategies import JSON_VALUES, joined


@given(st.lists(joined(*"'\"\\\n\t,[] aé"), max_size=12))
def test_a_list_in_a_cell_comes_back_from_any_spelling(texts):
    for cell in json.dumps(texts), repr(texts), str(np.array(texts, object)):
        assert unpacked(cell) == texts


SHAPES = st.recursive(
    JSON_VALUES | st.sampled_from(["assert f(1)", "f(1) == 1", "[1, 2", "def check(c): 1"]),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2)
        | st.dictionaries(st.sampled_from(["input", "inputs", "outputs", "fn_name"]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=150)
@given(SHAPES, st.sampled_from(["", "def f(a): return a", "print(input())"]))
def test_any_value_is_tests_that_compile_or_an_error(tests, reference):
    try:
        program = read_tests(tests, reference=reference)
    except ValueError:
        return
    assert program.tests or program.cases
    for test in program.tests:
        compile(test, "test", "exec")


TALK = joined(
    "Use `f`.\n", "\n", "def no(): 1\n", "```sh\ndef no\n```\n", "```\nf()\n```\n", most=3
)


@given(
    TALK,
    joined("    x = '`'\n", "\n", "    # ``\n", "g()\n", most=4),
    st.sampled_from(["```", "````", "~~~"]),
    st.sampled_from(["", "py", "Python", "python title=a.py"]),
    st.sampled_from(["", "   "]),
    TALK,
)
def test_the_block_that_defines_is_found_among_any_talk(before, body, fence, name, indent, after):
    code = f"def f():\n    y = 1\n{body}"
    block = textwrap.indent(f"{fence}{name}\n{code}{fence}\n", indent)
    found = extract_code(before + block + after, ended=False, names=["f"])
    assert (found, found.ended) == (code, True)


@given(joined("```", "~~~", "`", "python", "\n", "\r\n", " ", "def f", most=14))
def test_code_is_a_part_of_any_reply(reply):
    assert extract_code(reply).strip() in reply
