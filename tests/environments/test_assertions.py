"""The asserts of a test are found as Python's own `ast.get_source_segment` finds them."""

import ast

import pytest

from kcode.judging.assertions import example_asserts

LINES = [
    "x = 'é\u2028'; assert f('日本') == 1; assert g(x)  # assert h()",
    "\f",
    "def check(f):",
    "    for i in range(3):",
    "        assert f(",
    "            i, '\x0b'",
    "        ), 'ü'",
    "assert f(0)",
]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_asserts_are_as_they_were_written(end):
    test = end.join(LINES)
    nodes = [node for node in ast.walk(ast.parse(test)) if isinstance(node, ast.Assert)]
    nodes.sort(key=lambda node: (node.lineno, node.col_offset))
    expected = [ast.get_source_segment(test, node).replace("\r\n", "\n") for node in nodes]
    assert len(expected) == 4
    assert example_asserts(test) == expected
