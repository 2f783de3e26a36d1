"""The lexers and splitters of source code, against Python's parser, tree-sitter and Clang."""

import ast
import json
import re
import textwrap

import pytest
from clang import cindex
from hypothesis import given, settings
from hypothesis import strategies as st

from kcode.data.functions.extractor import functions_in
from kcode.data.functions.languages import language_named
from kcode.data.functions.words import first_sentence, split_words
from kcode.data.source_folders import Skipped
from kcode.environments.translation.forms import to_one_line
from kcode.errors import InputError
from kcode.execution.opencl.lexer import PUNCTUATION, lex
from kcode.execution.opencl.splitting import definitions, embedded_programs, without_raw_strings
from kcode.tasks.kernel_synthesis.tokenizer import END, HOLE, START, KernelTokenizer
from tests.parsers.strategies import joined
from tests.tasks.translate.test_forms import assert_round_trip

INSIDE = joined(*" \ta0.#>/*;é{}", "NEW_LINE", "INDENT", "\\\\", '\\"', "\\'", "\\n", most=5)


def grown(leaves, templates, change=lambda text: text):
    """Each template has two places, for smaller ones of the same."""
    return st.recursive(
        leaves,
        lambda inner: st.builds(
            str.format, st.sampled_from(templates), inner.map(change), inner.map(change)
        ),
        max_leaves=4,
    )


def indented(text):
    return textwrap.indent(text, "    ")


PYTHON_VALUES = grown(
    st.sampled_from(["a", "é", "0x1f", "1_0", "1e-3", ".5j", "...", "f'{a!r:>3} {{'"])
    | st.builds("{}'{}'".format, st.sampled_from(["", "r"]), INSIDE),
    ["({}>>{})", "[{}, # '\n  {}]", "f({}, k=-{})", "({} if a else {})", "{{{}: {}}}", "({}**{})"],
)
PYTHON = grown(
    st.builds(str.format, st.sampled_from(["a = {}", "a //= \\\n {}", "f({}); b"]), PYTHON_VALUES),
    [
        "if a:\n{}\nelse:\n{}",
        "def f(a, *b) -> c:\n    '''Doc.'''\n{}\n\n# Note.\n{}",
        "class A:\n{}\n    @b\n    async def g():\n        pass\n{}",
        "try:\n{}\nfinally:\n{}",
    ],
    indented,
)
JAVA_VALUES = grown(
    st.sampled_from(["a", "$é", "0x1p-2", "1_0L", "1e-3f", "' '", "'\\''", "A::b", "a++", "- -a"])
    | INSIDE.map('"{}"'.format),
    ["({}>>>{})", 'f({}, /* " */ {})', "({} < {})", "(a ? {} : {})", "new int[]{{{}, {}}}"],
)
JAVA = grown(
    st.builds(
        str.format, st.sampled_from(["a >>= {};", "A<B<C>> a = {};", "f(a -> {});"]), JAVA_VALUES
    ),
    [
        "if (a) {{{}}} else {{{}}}",
        "for (;;) {{{} // '\n{}}}",
        "switch (a) {{case 1: {} default: {}}}",
        "class A {{ @B <T> void f() {{{}}} }} {}",
    ],
)


@given(PYTHON)
def test_python_keeps_its_tree_through_the_one_line_form(source):
    assert_round_trip(source, "python")


@given(JAVA)
def test_java_keeps_its_tokens_through_the_one_line_form(source):
    assert_round_trip(f"class Main {{ void f() {{ {source} }} }}", "java")


@pytest.mark.parametrize("language", ["java", "python"])
@settings(max_examples=150)
@given(joined(*"\"'\\(){}/*#?▁\0\n\r\f\u2028\t a1f", '"""', "INDENT"))
def test_any_text_becomes_one_line_or_an_error_with_its_line(language, text):
    try:
        line = to_one_line(text, language)
    except ValueError as error:
        line = re.fullmatch(r"line \d+: (.+)", str(error))[1]
    assert len(line.splitlines()) <= 1


@given(PYTHON)
def test_the_functions_are_those_of_pythons_parser(source):
    kinds = ast.FunctionDef | ast.AsyncFunctionDef
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]
    expected = [(n.lineno, n.name, (ast.get_docstring(n) or "").rstrip(".")) for n in nodes]
    found = functions_in(source, language_named("python"), "", Skipped())
    assert [(f.line, f.name, f.description) for f in found] == sorted(expected)


WORDS = st.lists(st.text("abc", min_size=2, max_size=4), min_size=1, max_size=5)


@given(WORDS)
def test_a_name_gives_its_words_in_any_style(words):
    camel = words[0] + "".join(map(str.title, words[1:]))
    for name in camel, "_".join(words), "_".join(words).upper():
        assert split_words(name) == words


@given(
    WORDS,
    st.sampled_from([("", "", ""), ("/**\n", " * ", "\n */"), ("", "// ", ""), ("", "/// ", "")]),
    st.sampled_from([" ", "\n"]),
    st.sampled_from(["", ".", ". More.", "\n\nMore", "\n@param a b", "\nArgs:\n  a: b"]),
)
def test_a_summary_is_found_in_any_style_of_comment(words, style, space, rest):
    opening, margin, closing = style
    comment = textwrap.indent(space.join(words) + rest, margin, lambda line: True)
    assert first_sentence(opening + comment + closing) == " ".join(words)


# `^^` is OpenCL's alone, and `<:`, `<%` and `%:` are digraphs, which kcode does not read.
C_PIECES = [
    *(mark for mark in PUNCTUATION if mark not in ("^^", "^", ":", "%")),
    *("a", "e", "L", "$", "1", "0x1p", "1.e", " ", "\n", " ^ ", " : ", " % "),
    *('"a\\"//"', "'\\''", " /* ' */", ' // "\n'),
]


@settings(max_examples=100)
@given(joined(*C_PIECES, most=14))
def test_the_lexer_cuts_any_text_as_clang_does(text):
    text = f"; {text} /**/\n;"
    unit = cindex.Index.create().parse("a.c", unsaved_files=[("a.c", text)])
    theirs = unit.get_tokens(extent=unit.get_extent("a.c", (0, len(text))))
    assert lex(text) == [t.spelling for t in theirs if t.kind != cindex.TokenKind.COMMENT]


BODIES = grown(
    st.sampled_from(
        ["", "a = '}';", 'f("{ kernel void x() \\\\");', "/* } */", "// {\n", "a[1]++;"]
    ),
    ["if (a) {{ {} }} {}", "{} int b[] = {{1, 2}}; {}"],
)
OTHERS = ["", "int f() { return 1; }", "struct s { int a; };", "kernel void g();", "#pragma a {"]
HEADS = ["kernel void", "void __kernel", "__kernel __attribute__((a(1))) void"]


@given(st.lists(st.tuples(st.sampled_from(OTHERS), st.sampled_from(HEADS), BODIES), max_size=3))
def test_kernels_are_split_from_whatever_lies_between_them(parts):
    text, expected = "", []
    for number, (other, head, body) in enumerate(parts):
        text += f"{other}\n{head} k{number}(__global int* a) {{ {body} }}\n"
        expected.append((f"k{number}", lex(f"kernel void k{number}(global int* a) {{ {body} }}")))
    assert [(one.name, one.tokens) for one in definitions(text)] == expected


@given(BODIES, st.integers(0, 40))
def test_a_kernel_comes_back_from_a_host_programs_strings(body, cut):
    kernel = f"kernel void A() {{\n\t{body} }}"
    for quoted in f"{json.dumps(kernel[:cut])}\n{json.dumps(kernel[cut:])}", f'R"x({kernel})x"':
        assert embedded_programs(without_raw_strings(f'puts("a"); s = {quoted};')) == [kernel]


TOKENIZER = KernelTokenizer.learned([])


@given(st.lists(BODIES, min_size=1, max_size=3))
def test_a_prompt_keeps_its_tokens_and_its_holes(parts):
    ids = TOKENIZER.encode_prompt("[HOLE]".join(parts))
    assert (ids[0], ids.count(HOLE), ids[-1]) == (START, len(parts) - 1, END)
    assert lex(TOKENIZER.decode(ids)) == lex(" ".join(parts))


@given(joined(*"#\"'\\\n\té{(;a", "/*", "[HOLE]", "[START]", "[END]", "kernel ", "__attribute__"))
def test_any_prompt_is_framed_once_or_refused(text):
    try:
        ids = TOKENIZER.encode_prompt(text)
    except InputError:
        return
    assert [one for one in ids if one in (START, END)] == [START, END]
    assert max(ids) < TOKENIZER.vocab_size
