import pytest
from clang import cindex
from hypothesis import given
from hypothesis import strategies as st

from kcode.execution.opencl.formatting import formatted
from kcode.execution.opencl.lexer import PUNCTUATION, lex, variable_names
from kcode.execution.opencl.splitting import definitions, embedded_programs
from kcode.tasks.kernel_synthesis.sources import STARTER

AWKWARD = r"""a+++b; x=.5e+3f-0x1p-2; c='\''; s="a\"}"; p->q...r<<=1; // {
/* " */ 1.e5 a.s0 L"x" 0xE+1 $d"""
WORDS = ["a", "if", "else", "do", "int", "float4", "case", "1", "1.f", ".5", "1e", '"x y"', "'{'"]


@pytest.mark.parametrize("text", [AWKWARD, *(p.read_text() for p in sorted(STARTER.iterdir())[:4])])
def test_the_lexer_cuts_as_clang_does(text):
    unit = cindex.Index.create().parse("a.c", unsaved_files=[("a.c", text)])
    theirs = unit.get_tokens(extent=unit.get_extent("a.c", (0, len(text))))
    assert lex(text) == [t.spelling for t in theirs if t.kind != cindex.TokenKind.COMMENT]


@given(st.lists(st.sampled_from(PUNCTUATION + WORDS), max_size=30))
def test_formatting_keeps_any_tokens(tokens):
    assert lex(formatted(tokens)) == tokens


def test_formatting_gives_back_a_tidy_kernel():
    tidy = """\
kernel void A(global const float4* a, int b) {
  int c[2] = {1, -b};
  for (int d = 0; d < b; d++) {
    a[d].x = b ? -(float)c[0] * 2 : !b;
  }
  do {
    --b;
  } while (b & 1);
  if (b) return;
  atomic_inc(&c[b - 1]);
}"""
    assert formatted(lex(tidy)) == tidy


def test_splitting_goes_by_tokens():
    text = """
        struct s { int x; };
        __kernel void declared(int a);
        int helper(void) { return '}'; }
        __attribute__((vec_type_hint(int))) __kernel __attribute__((x(1)))
        void first(__global int *my__local) { printf("} kernel void x() {"); }
        #pragma unroll
        void kernel second() { { } }
    """
    first, second = definitions(text)
    assert " ".join(first.tokens) == (
        'kernel void first ( global int * my__local ) { printf ( "} kernel void x() {" ) ; }'
    )
    assert " ".join(second.tokens) == "kernel void second ( ) { { } }"
    assert second.header[-5:] == ["{", "return", "'}'", ";", "}"]
    assert [one.name for one in definitions(text, kernels_only=False)] == [
        "helper",
        "first",
        "second",
    ]


def test_only_its_qualifier_makes_a_function_a_kernel():
    text = "void run(cl_kernel kernel) { }\n/*\n# */ kernel int wrong() { }"
    assert [" ".join(one.tokens) for one in definitions(text)] == ["kernel int wrong ( ) { }"]


def test_many_declarations_are_split_in_linear_time():
    (one,) = definitions(";" * 200_000 + "kernel void A() { }")
    assert len(one.header) == 200_000


def test_only_strings_that_hold_a_kernel_are_programs():
    host = r'puts("no kernel void here"); s = "__kernel void f() {\n" /* c */ "  g(\"x\");}";'
    assert embedded_programs(host) == ['__kernel void f() {\n  g("x");}']


def test_no_variable_is_named_as_a_keyword():
    names = [name for name, _ in zip(variable_names(), range(800), strict=False)]
    assert names[:2] + names[25:28] == ["a", "b", "z", "aa", "ab"]
    assert len(set(names) - {"do", "if", "for", "int"}) == 800
