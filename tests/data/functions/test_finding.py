"""Functions that are wrapped, disguised by macros or in files that do not parse."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kcode.data.functions.extractor import functions_in, searchable_in
from kcode.data.functions.languages import LANGUAGES, language_of
from kcode.data.functions.recovery import WINDOW_LINES
from kcode.data.source_folders import Skipped


def found(text, name):
    return searchable_in(text, language_of(Path(name)), name)


def names(text, name):
    return [one.name for one in found(text, name)]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.tsx", "export const A = React.forwardRef<B, C>((p, r) => <b>{x.sum()}</b>);", "A"),
        ("a.tsx", "const A: FC = memo(observer(function B() { x.sum() })) as D;", "A"),
        ("a.tsx", "export default React.memo(() => x.sum());", "default"),
        ("a.ts", "export const a = (async () => x.sum()) satisfies B;", "a"),
        ("a.ts", "const a = <B>(() => x.sum());", "a"),
        ("a.ts", 'export const a = thunk("label", async () => x.sum());', "a"),
        ("a.ts", "const a = route.input(b).query(() => x.sum());", "a"),
        ("a.js", "const a = connect(() => x.sum())(B);", "a"),
        ("a.js", "const a = function () { x.sum() }.bind(b);", "a"),
        ("a.js", "const a = b ? () => x.sum() : c || (() => 2);", "a"),
        ("a.js", "const a = new Proxy(() => x.sum(), b);", "a"),
        ("a.js", "a.b ??= _.once(/* Note */ () => x.sum());", "a.b"),
        ("a.js", "module.exports = wrap(function () { x.sum() });", "module.exports"),
        ("a.js", "class K {\n@static #a = _.debounce(() => x.sum(), 1); }", "#a"),
        ("a.js", 'b = {\n@"a-b": _.throttle(() => x.sum()) }', "a-b"),
        ("a.js", 'app.get("/a", check, (q, r) => x.sum());', 'app.get("/a")'),
        ("a.js", "$(function () {\n  x.sum();\n});", "$"),
        ("a.js", "(() => {\n  x.sum();\n})();", "anonymous"),
        ("a.go", "package p\n@var a = http.HandlerFunc(func() { x.sum() })", "a"),
        ("a.go", "package p\nvar c = &C{\n@Run: func() { x.sum() },\n}", "Run"),
        ("a.rs", "static A: Lazy<B> = Lazy::new(|| x.sum());", "A"),
        ("a.rs", "outer! { inner! {\n@#[inline]\npub fn a() { x.sum() } } }", "a"),
        ("a.rs", "macro_rules! m { ($t:ty) => { impl A for $t {\n@fn a() { x.sum() } } } }", "a"),
        ("A.java", "class A {\n@static B a = B.of(() -> x.sum()); }", "a"),
        ("a.cc", "const auto a = [](int b) -> int { return x.sum(); };", "a"),
        ("a.cc", "auto a = wrap([&] { x.sum(); });", "a"),
    ],
)
def test_a_wrapped_function_has_its_name_and_its_comment(name, text, expected):
    """The comment goes at `@`, or first."""
    (one,) = found((text if "@" in text else f"@{text}").replace("@", "/** Adds. */\n"), name)
    assert (one.name, one.description) == (expected, "Adds")
    assert "x.sum()" in one.bare
    assert "Adds" not in one.bare
    assert "sum" in one.features.api


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.py", "a = lambda: 1\nb = cache(lambda: 2)\nc = {'d': lambda: 3}", ["a", "b", "d"]),
        ("a.py", "a = sorted(b, key=lambda c: c)\ndef f():\n    d = g(lambda: 1)", ["f"]),
        ("a.go", "package p\nfunc f() { a := func() {}; b := g(func() {}) }", ["f", "a"]),
        ("a.rs", "fn f() { let a = |b| b; let c = d.map(|e| e); }", ["f", "a"]),
        (
            "a.js",
            "function f() { const a = R.useCallback(() => 1), b = c(d, () => 2) }",
            ["f", "a"],
        ),
        ("a.js", "function f() { const a = new Promise(b => {\n}); c.on('d', () => 1) }", ["f"]),
        ("a.js", "const a = pick(function b() {}, function c() {})", ["a", "c"]),
        ("a.js", "(function () {\n  function long() { return 1 + 2 + 3 }\n})()", ["long"]),
        ("a.js", "describe('a', () => {\nit('b', () => { one(); two(); })\n})", ["it('b')"]),
        ("a.js", "r()\n  .get('/a', () => 1)\n  .put('/b', () => 2)", ["get('/a')", "put('/b')"]),
    ],
)
def test_a_callback_counts_only_where_no_function_holds_it(name, text, expected):
    assert names(text, name) == expected


def test_each_of_several_declarators_has_its_own_code():
    codes = [one.code.strip() for one in found("var a = () => 1, b = () => 2;", "a.js")]
    assert codes == ["var a = () => 1", "b = () => 2"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("class API A final : public B<C> { public: A(int r) : r_(r) {} ~A() {} };", "A ~A"),
        ("struct ALIGN(8) A : BASE(b) { Q_OBJECT public slots: void f() const {} };", "f"),
        ("template <class T = int> class A { A() : b{1}, c<T>{2} {} };", "A"),
        ("NO_WARNING(4251)\nclass API A { A() : b(1) {} };", "A"),
        ("f(a, b) struct c *a, *b; {} g(a) const int a; {}", "f g"),
        ("BEGIN_SPACE(a)\nnamespace b { API(int) f(int c) {} }\nEND_SPACE", "f"),
        ("static __printf(1, 2) void WINAPI f(char *a, ...) __acquires(b) {}", "f"),
        ("struct A { ~A() UNLOCKS() {} int f() const NOEXCEPT LOCKS(a) {} };", "~A f"),
        ("module_init(a)\n\nTEST(Suite, Case) { FOR_EACH(a) {} }", "TEST(Suite, Case)"),
        ("int ABS(int a) {} int NAME(f)(int a) {} T (max)() {}", "ABS NAME(f) max"),
        ("struct a *f(a, b) int a; char *b; { if (a) each(b) {} }", "f"),
        ("template <> A<B>::operator C<D>() const {}", "A<B>::operator C<D>"),
        ("bool operator<(A a) {} A &operator=(A) {} int operator[](int) {}", None),
        ("template <class T> requires (A<T>) auto f(T a = {}) -> decltype(g(a)) {}", "f"),
        ("void f() { struct A { int g() {} }; auto h = [] {}; B b{c(1)}; }", "f g h"),
        ('int a[] = {f(1), {2}}; enum B { C = g(1) }; auto d = R"(void h() {)";', ""),
        ("int f() { a('{', \"{\", 1'000); /* { */ } // {\nint g() {}", "f g"),
        ("#if A\nint f() {}\n#elif B\nint g() {}\n#else\nint h() {}\n#endif", "f g h"),
        ("#if 0\nit's { off\n#else\nint f() {}\n#endif\nint g() {}", "f g"),
        ('#ifdef A\nextern "C" {\n#endif\nint f() {}\n#ifdef A\n}\n#endif', "f"),
        ("#if A\nint f(int a) {\n#else\nint g(long a) {\n#endif\n}\nint h() {}", "f g h"),
        ("int f()\n#if A\nnoexcept\n#else\nthrow()\n#endif\n{}", "f"),
        ("WRAP(\nint f() { return 1; }\n)", "f"),
    ],
)
def test_macros_hide_no_function_and_make_none(text, expected):
    expected = "operator< operator= operator[]" if expected is None else expected
    assert " ".join(filter(None, names(text, "a.cc"))) == expected


def test_a_c_function_spans_its_branches_and_no_macro_before_it():
    body = "API int f(int a) {\n#if A\n  if (a) {\n#else\n  if (b) {\n#endif\n    g();\n  }\n}"
    first, second = found(f"BEGIN_DECLS\n\n/* Adds. */\n{body}\nint h() {{}}", "a.c")
    assert (first.bare, first.description, first.line) == (body, "Adds", 4)
    assert second.code == "int h() {}"


def test_the_keywords_of_cpp_are_names_in_c():
    assert names("int new(int class) {}\nstruct class *try(void) {}", "a.c") == ["new", "try"]


def test_what_follows_a_c_function_that_never_closes_is_kept():
    first, rest = found("int f() {\n  if (a) {\n}\n\nTEST(b, c) {}\n", "a.c")
    assert (first.code, rest.code) == ("int f() {\n  if (a) {\n}", "TEST(b, c) {}")


def test_a_macro_that_defines_functions_is_a_window():
    macro = "#define GETTER(a) \\\n  int get_##a(void) { return a; }"
    assert [(one.name, one.code) for one in found(f"#define A 1\n{macro}\n", "a.h")] == [
        ("", macro)
    ]


# The start, a function and the end of a file.
FILES = {
    "a.py": ("class A:\n", "    def {0}(self, a):\n        return {1}(a)\n\n", ""),
    "A.java": ("class A {\n", "  List<B> {0}(int a) throws C {{\n    return {1}(a);\n  }}\n", "}"),
    "a.js": ("class A {\n", "  async {0}(a) {{\n    return {1}(a);\n  }}\n", "}"),
    "a.ts": ("", "export function {0}<T>(a: T): T {{\n  return {1}(a);\n}}\n", ""),
    "a.tsx": ("", "const {0} = R.memo((a: B) => {{\n  return <b>{{{1}(a)}}</b>;\n}});\n", ""),
    "a.go": ("package p\n", "func (r *R) {0}(a int) int {{\n\treturn {1}(a)\n}}\n", ""),
    "a.rs": ("impl A {\n", "    pub fn {0}(a: [u8; 2]) -> u8 {{\n        {1}(a)\n    }}\n", "}"),
    "a.c": ("", "static int {0}(int a) {{\n  return {1}(a);\n}}\n", ""),
    "a.cc": ("class A {\n", "  int {0}(int a) const {{\n    return {1}(a);\n  }}\n", "};"),
}
CALLS = {"first": "alpha", "second": "beta", "third": "gamma", "fourth": "delta"}


@pytest.mark.parametrize("fault", ["(", "{", "[", "}", ")", '"', "'", "@@ ??", "\n=======\n"])
@pytest.mark.parametrize("name", FILES)
def test_a_fault_in_one_function_loses_none(name, fault):
    start, function, end = FILES[name]
    parts = {own: function.format(own, call) for own, call in CALLS.items()}
    parts["second"] = parts["second"].replace("beta(a)", f"beta(a) {fault} zebra")
    every = found(start + "".join(parts.values()) + end, name)
    functions = {one.name: one for one in every if one.name}
    assert list(functions) == list(CALLS)
    for own in "first", "third", "fourth":
        assert functions[own].code.split() == parts[own].split()
    assert "beta" in functions["second"].code
    assert any("zebra" in one.code for one in every)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsx", 'function f() {\n  return <a href="?b=1&c=2">d & e</a>;\n}\nfunction g() {}'),
        ("a.ts", 'export type * from "a";\nfunction f() {\n  await using b = c();\n}\ng = () => 1'),
        ("a.js", "type A = {| +b: ?C |};\nfunction f(a: ?A): %checks {\n}\nconst g = (a: B) => 1;"),
        ("a.py", "def f():\n    print 'a', `b` $\n\ndef g(): pass"),
    ],
)
def test_syntax_that_a_grammar_lacks(name, text):
    assert [one for one in names(text, name) if one] == ["f", "g"]


def test_comments_and_long_strings_hold_no_function_in_a_broken_file():
    text = 'def f():\n    """\ndef g():\n    """\n    a = 1 $\n    return a\n'
    assert [(one.name, one.code) for one in found(text, "a.py")] == [("f", text.rstrip())]
    assert names("/*\nfunction g() {}\n*/\nfunction f() { 1 1 }", "a.js") == ["f"]


def test_what_does_not_parse_is_in_windows_which_are_not_for_training():
    rest = [f"word{number} ?? $" for number in range(WINDOW_LINES + 5)]
    text = "\n".join(["def f():", '    """Adds."""', "", *rest, "def g(): pass"])
    first, *windows, last = found(text, "a.py")
    assert [(one.name, one.description, one.line) for one in windows] == [
        ("", "", 4),
        ("", "", 4 + WINDOW_LINES),
    ]
    assert "\n".join(one.code for one in windows).split("\n") == rest
    skipped = Skipped()
    assert functions_in(text, language_of(Path("a.py")), "a.py", skipped) == [first, last]
    assert skipped.counts == {"pieces of files that do not parse": 2}


def test_a_file_that_parses_has_no_window():
    text = Path(ast.__file__).read_text()
    assert all(names(text, "a.py"))


PIECES = [*"(){}[]<>;:,=*#\"'`\\\n\né ", "f", "A", "=>", "::", "/*", "//", "\n#if 0\n", "\n#else\n"]
PIECES += ["def ", "fn ", "func ", "function ", "class ", "operator", "m!", "f()", "\n#endif\n"]


@pytest.mark.parametrize("language", LANGUAGES, ids=lambda one: one.extensions[0])
@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gives_only_pieces_of_itself(language, text):
    for one in searchable_in(text, language, ""):
        assert re.sub(r"\s", "", one.code) in re.sub(r"\s", "", text)
        assert 1 <= one.line <= text.count("\n") + 1


def test_the_extractor_imports_no_framework():
    code = "import sys, kcode.data.functions.extractor; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tree_sitter" in modules
    assert not {"keras", "jax", "tensorflow"} & {*modules}
