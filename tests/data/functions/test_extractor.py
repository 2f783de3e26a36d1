"""From source text to functions and their features, against hand-worked cases."""

import ast
import sysconfig
from pathlib import Path

import pytest

from kcode.data.functions.extractor import from_snippet, functions_in, source_files
from kcode.data.functions.languages import language_named, language_of
from kcode.data.functions.words import first_sentence
from kcode.data.source_folders import Skipped

JAVA = """class Store {
    private Map<String, Item> items;

    /**
     * Finds the first {@link Item} of a list. Slowly.
     * @param names what to try
     */
    @Override
    public Item firstKnownItem(List<String> names) {
        StringBuilder log = new StringBuilder(Math.abs(-2));
        for (String name : names) {
            if (items.containsKey(name.trim())) {
                return (Item) this.items.get(name);
            } else {
                log.append("no").reverse();
            }
        }
        return fallback();
    }

    // Not a doc comment.
    Store() {}
    abstract void none();
}
"""
PYTHON = '''class A:
    @cache
    def read_HTTPFile(self, path):
        r"""Reads a file, e.g. a page.

        And more."""
        with open(os.path.join(path, "é")) as file:
            return self.parse(file.read()).strip()
'''


def found(text, name, skipped=None):
    return functions_in(text, language_of(Path(name)), name, skipped or Skipped())


def test_a_java_methods_features():
    method, constructor = found(JAVA, "Store.java")
    assert (method.name, method.line, method.path) == ("firstKnownItem", 9, "Store.java")
    assert method.description == "Finds the first Item of a list"
    assert method.features.name == ("first", "known", "item")
    assert " ".join(method.features.api) == (
        "Math abs StringBuilder new String trim Map < String , Item > containsKey "
        "Map < String , Item > get Item cast StringBuilder append reverse Store fallback"
    )
    assert " ".join(method.features.tokens) == (
        "string builder log math abs name names items contains key trim item get append no "
        "reverse fallback"
    )
    assert method.code.startswith("/**\n * Finds")
    assert method.bare.startswith("@Override\npublic Item")
    assert (constructor.name, constructor.description) == ("Store", "")


def test_a_python_functions_features():
    (function,) = found(PYTHON, "a.PY")
    assert (function.line, function.description) == (3, "Reads a file, e.g. a page")
    assert function.features.name == ("read", "http", "file")
    assert " ".join(function.features.api) == "os path join open file read parse strip"
    assert " ".join(function.features.tokens) == "open os path join é file parse read strip"
    assert function.bare == (
        '@cache\ndef read_HTTPFile(self, path):\n    with open(os.path.join(path, "é")) as file:\n'
        "        return self.parse(file.read()).strip()"
    )
    assert from_snippet(function.code, language_named("Python")).features == function.features


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        (
            "a.js",
            "// Adds.\nexport function add(a) { return x.sum(a); }\nconst f = () => 1;",
            "add f",
        ),
        ("a.ts", "class A {\n/** Adds. */\nadd(a: number): number { return x.sum(a); } }", "add"),
        ("a.tsx", "/** Adds. */\nconst add = (a: A) => <b>{x.sum(a)}</b>;", "add"),
        ("a.go", "package a\n// Adds.\nfunc (r *R) add() { x.sum() }\nfunc f() {}", "add f"),
        ("a.rs", "impl A {\n/// Adds.\n#[inline]\nfn add() { x::sum(); }\nfn f() {} }", "add f"),
        ("a.c", "/* Adds. */\nint *add(int a) { return x->sum(a); }\nint g(void);", "add"),
        ("a.cpp", "// Adds.\ntemplate <class T>\nT &A::add(T a) { return x.sum(a); }", "A::add"),
    ],
)
def test_the_other_languages(name, text, names):
    functions = found(text, name)
    assert " ".join(function.name for function in functions) == names
    assert (functions[0].description, functions[0].features.api) == ("Adds", ("x", "sum"))
    assert "Adds" in functions[0].code
    assert "Adds" not in functions[0].bare


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.js", "class K {\n/** Adds. */\nadd = () => { x.sum() } }", "add"),
        ("a.js", "/** Adds. */\nconst add = function* other() { x.sum() }", "add"),
        ("a.js", "/** Adds. */\nexport default function () { x.sum() }", "default"),
        ("a.js", "// eslint-disable-next-line\n// Adds.\nfunction add() { new x.sum() }", "add"),
        ("a.ts", "class K {\n/** Adds. */\nprivate add = async () => x.sum<T>() }", "add"),
        ("a.ts", "class K {\n/** Adds. */\n@on\nadd() { x.sum() } }", "add"),
        ("a.go", "package a\n// Adds\n//go:inline\nvar add = func() { x.sum() }", "add"),
        ("a.rs", "//! Of the crate.\n/// Adds.\nfn add() { x::sum!(1) }", "add"),
        ("a.rs", "/// Adds.\nfn add() { x.sum::<Vec<_>>() }", "add"),
        ("a.c", "/** @brief Adds. */\nchar * const *add\n(int a) { x.sum(); }", "add"),
        ("a.c", "/*-----\n * Adds\n *-----*/\nvoid (*add(int a))(int) { x.sum(); }", "add"),
        ("a.cc", "struct API K {\n/// Adds.\nint operator()(int a) { x.sum(); } };", "operator()"),
        ("a.cc", "class K {\n/// Adds.\nfriend K &operator*(K a) { x.sum(); } };", "operator*"),
        ("a.cc", '/// \\brief Adds\nextern "C" int add() { x::sum<int>(); }', "add"),
        ("a.py", 'def add():\n    ("Ad" "ds.\\nMore")\n    x.sum()', "add"),
        ("A.java", "record A(x a) {\n/** Adds.<p>More */\n// Note\nvoid f() { a.sum(); } }", "f"),
    ],
)
def test_the_less_plain_ways_to_write_a_function(name, text, expected):
    (function,) = found(text, name)
    assert (function.name, function.description) == (expected, "Adds")
    assert function.features.api == ("x", "sum")
    assert "Adds" not in function.bare


def test_a_function_that_is_passed_to_a_wrapper_has_its_variables_name():
    text = "const a = debounce(() => 1, 5), b = xs.map(x => x); (function c() {})()"
    assert [function.name for function in found(text, "a.js")] == ["a", "c"]


def test_attributes_are_part_of_the_code():
    (function,) = found('#[get("/a")]\n/// Adds.\nfn f() {}', "a.rs")
    assert function.code.startswith("#[get")
    assert function.bare == '#[get("/a")]\nfn f() {}'


def test_java_receivers_that_are_declared_in_other_ways():
    body = "if (o instanceof B b) b.f(); var c = new C(); c.g(); rest.clone();"
    (method,) = found(f"class A {{ void m(Object o, final D... rest) {{ {body} }} }}", "A.java")
    assert " ".join(method.features.api) == "B f C new C g D [] clone"


@pytest.mark.parametrize(
    ("documentation", "expected"),
    [
        ("Adds\n    Args:\n        x: a number. More", "Adds"),
        ("Adds\n    >>> add(1)", "Adds"),
        ("Adds\n    ====\n    More", "Adds"),
        ("Returns\n    -------\n    x : int", ""),
        ("Returns: the sum", "Returns: the sum"),
        ("相加。返回和。", "相加"),
    ],
)
def test_a_summary_ends_where_a_section_begins(documentation, expected):
    assert first_sentence(documentation) == expected


def test_other_strings_are_no_docstrings():
    functions = found('def f():\n    f"{g()}"\ndef h():\n    "a", "b"', "a.py")
    assert [(f.description, f.bare) for f in functions] == [("", f.code) for f in functions]


def test_a_snippet_keeps_its_helpers():
    code = 'def helper():\n    one()\n\ndef main():\n    "Adds."\n    def inner(): two()'
    function = from_snippet(code, language_named("python"), "main")
    assert (function.description, function.features.name) == ("Adds", ("main",))
    assert function.features.api == ("one", "two")
    assert function.bare == code.replace('"Adds."\n    ', "")


def test_a_comment_on_other_code_describes_nothing():
    text = "// Licence.\n\nint f() {}\nint a; // Of a.\nint g() {}"
    assert [function.description for function in found(text, "a.c")] == ["", ""]


@pytest.mark.parametrize("name", ["argparse.py", "asyncio/base_events.py", "typing.py"])
def test_names_lines_and_docstrings_are_those_of_pythons_own_parser(name):
    text = Path(sysconfig.get_path("stdlib"), name).read_text()
    nodes = [n for n in ast.walk(ast.parse(text)) if type(n).__name__.endswith("FunctionDef")]
    expected = [(n.lineno, n.name, first_sentence(ast.get_docstring(n) or "")) for n in nodes]
    expected += [
        (n.lineno, ast.unparse(n.targets[0]), "")
        for n in ast.walk(ast.parse(text))
        if isinstance(n, ast.Assign) and isinstance(n.value, ast.Lambda)
    ]
    assert [(f.line, f.name, f.description) for f in found(text, name)] == sorted(expected)


def test_what_cannot_be_read_is_counted(tmp_path):
    files = {
        "good.py": "def f(): 1",
        "bad.py": "not ) ( code",
        "a.txt": "",
        "big.go": "\n" * 10**6 + " ",
    }
    files |= {"binary.c": "\0", "macro.c": "int f() { 1 1 1 }\nint g() {}"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "loop").symlink_to(tmp_path)
    skipped = Skipped()
    texts = source_files(tmp_path, skipped)
    functions = [f for name, text, _ in texts for f in found(text, name, skipped)]
    assert [(f.path, f.name) for f in functions] == [
        ("good.py", "f"),
        ("macro.c", "f"),
        ("macro.c", "g"),
    ]
    assert list(skipped.counts.values()) == [1] * 5
