"""Which tests kcode compares itself, and what their literals mean."""

import pytest

from kcode.execution.braced.assertions import plain_assert
from kcode.execution.braced.literals import returned
from kcode.execution.braced.source import closing_brace

FORMS = {
    "java": "assert A.f(1).equals({});",
    "javascript": "assert.deepStrictEqual(f(1), {})",
    "cpp": "assert((f(1) == {}));",
}


@pytest.mark.parametrize(
    ("language", "literal", "right", "wrong"),
    [
        ("java", "9007199254740993L", "9007199254740993", "9007199254740992"),
        ("java", "true", "true", "1"),
        ("java", "null", "null", '{"not plain data": "A"}'),
        ("java", r'"\u00e9\n\""', r'"é\n\""', r'"é\\n\""'),
        ("java", 'new HashSet(){{add("a");add("b");}}', '{"set": ["b", "a"]}', '["a", "b"]'),
        ("java", "new HashMap(){{put(1, List.of());}}", '{"map": [[1, []]]}', "[[1, []]]"),
        ("javascript", "9007199254740993", "9007199254740992", "9007199254740994"),
        ("javascript", "{1: 'a', b: [-0.5]}", '{"map": [["b", [-0.5]], ["1", "a"]]}', "{}"),
        ("javascript", "[0]", "[0]", "[false]"),
        ("cpp", "true", "1", "2"),
        ("cpp", "0.1", "0.10000000000000001", "0.10000000149011612"),
        ("cpp", r'string("a\x00")', '"a"', r'"a\u0000"'),
        ("cpp", "vector<set<int>>{{2, 1}}", '[{"set": [1, 2]}]', "[[2, 1]]"),
        ("cpp", "map<int, vector<int>>{{1, {2}}, {1, {}}}", '{"map": [[1, [2]]]}', "[" * 10**5),
    ],
    ids=lambda text: text[:20],
)
def test_a_literal_equals_its_value_alone(language, literal, right, wrong):
    expected = plain_assert(FORMS[language].format(literal), language).expected
    assert returned(right, language) == expected != returned(wrong, language)


@pytest.mark.parametrize(
    ("language", "test"),
    [
        ("java", "assert A.f(1) == 010;"),
        ("java", "assert A.f(1) == 0.1f;"),
        ("java", "assert A.f(1) == 'a';"),
        ("java", "assert A.f(1) == 1; assert A.f(2) == 2;"),
        ("javascript", "assert(f(1) === 1 + 1)"),
        ("javascript", "assert(Math.abs(f(1)) === 1)"),
        ("javascript", "assert(helper(1) === true)"),
        ("cpp", "assert(f(1) == Point{1, 2});"),
        ("cpp", 'assert((f(1) == vector<string>{{"a", "b"}}));'),
    ],
)
def test_any_other_test_is_left_to_its_language(language, test):
    assert plain_assert(test, language, setup="function helper() {}") is None


@pytest.mark.parametrize("inside", ['"}"', "'}'", "`\n}`", "/* } */", "// }\n", "(/[}']/)", "1'0"])
def test_only_code_closes_a_brace_however_little_is_written_yet(inside):
    code = f"f() {{ x = {inside}; {{}} }} }}"
    ends = [closing_brace(code[:length]) for length in range(len(code) + 1)]
    assert ends == [None] * (len(code) - 2) + [len(code) - 3] * 3
