"""The one-line form, against hand-worked cases, Python's parser and tree-sitter's Java tokens."""

import ast
import importlib
import inspect
import random
import warnings

import pytest
import tree_sitter
import tree_sitter_java

from kcode.environments.translation.forms import compile_unit, formatted, to_one_line, to_source

JAVA = tree_sitter.Parser(tree_sitter.Language(tree_sitter_java.language()))
PYTHON_SOURCE = '''\
"""Adds."""
import sys  # A comment.

def add(a,
        b):
    """Only this."""

if x:
    print(f"n {x}", '', "a b\\n", 1 << \\
        2)
'''
PYTHON_LINE = (
    "import sys NEW_LINE def add ( a , b ) : NEW_LINE INDENT pass NEW_LINE DEDENT if x : NEW_LINE "
    'INDENT print ( f " n ▁ { x } " , \' \' , " a ▁ b \\n " , 1 << 2 ) NEW_LINE DEDENT'
)
JAVA_SOURCE = """\
import java.util.*;

public class Main {
    static final Map<String, List<Integer>> SEEN = new HashMap<>();

    enum Kind {
        ODD,
        EVEN
    }

    @SafeVarargs
    static <T extends Comparable<T>> void show(T... all) {}

    public static void main(String[] args) throws Exception {
        int[][] a = {{1, -2}, {0x1e, 3 - -4}};
        int n = (int) 1e+3 >> 1 >>> 2;
        for (int i = 0; i < n; i++) {
            if (!(i > 2) && a[i][0] != ' ') {
                n -= i % 2 == 0 ? ++n : - -n;
            } else {
                continue;
            }
        }
        for (String s : args) System.out.println("a > > b // " + s + '\\'');
        switch (n) {
            case 1:
                break;
            default:
                n--;
        }
        List<? extends Number> none = Collections.<Integer>emptyList();
        SEEN.forEach((key, value) -> value.forEach(System.out::println));
        try {
            throw new Exception();
        } catch (Error | Exception e) {
            return;
        }
    }
}
"""


def python_tree(source):
    """Without docstrings."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    for node in ast.walk(tree):
        kinds = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
        if isinstance(node, kinds) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.dump(tree)


def java_tokens(source):
    tokens, stack = [], [JAVA.parse(source.encode()).root_node]
    assert not stack[0].has_error, source
    while stack:
        node = stack.pop()
        if node.children and node.type != "string_literal":
            stack += reversed(node.children)
        elif not node.type.endswith("comment"):
            tokens.append(node.text)
    return tokens


MEANING = {"python": python_tree, "java": java_tokens}


def assert_round_trip(source, language):
    line, meaning = to_one_line(source, language), MEANING[language]
    assert len(line.splitlines()) == 1
    for text in to_source(line, language), formatted(line, language):
        assert meaning(text) == meaning(source), source


@pytest.mark.parametrize(
    "saved",
    [
        PYTHON_SOURCE,
        "\ufeff" + PYTHON_SOURCE,
        PYTHON_SOURCE.replace("\n", "\r\n"),
        PYTHON_SOURCE.replace("\n", "\r"),
        PYTHON_SOURCE.replace("    ", "\t"),
        PYTHON_SOURCE.rstrip(),
    ],
)
def test_python_becomes_one_line_however_it_was_saved(saved):
    assert to_one_line(saved, "python") == PYTHON_LINE


def test_java_becomes_one_line():
    source = '/** Doc. */ A<B<C>> a = f(x>>1, \' \', "%.2f", "0"); // End.'
    line = 'A < B < C > > a = f ( x >> 1 , \' ▁ \' , " % .2f " , "0" ) ;'
    assert to_one_line(source, "java") == line


@pytest.mark.parametrize(
    ("language", "bad", "cause"),
    [
        ("python", "x = 'a\n'", "never closed"),
        ("python", 'x = """a\nb', "never closed"),
        ("python", "f(1,\n2", "never closed"),
        ("python", "x = a ? b : c", "not Python"),
        ("python", "  x = 1", "indentation"),
        ("python", "\tx = 1", "indentation"),
        ("python", "INDENT = 4", "rename"),
        ("python", "x = 'a▁b'", "escape"),
        ("python", "x = 'a\u2028b'", "escape"),
        ("python", 'x = f"{row["a"]}"', "other kind of quote"),
        ("java", 'String s = "a;\n"', "never closed"),
        ("java", "/* a\n b", "never closed"),
        ("java", "# a", "not Java"),
        ("java", 's = "STRNEWLINE";', "escape"),
    ],
)
def test_what_cannot_be_written_is_refused_by_its_line(language, bad, cause):
    start = {"python": "if a:\n    pass\n", "java": "/* a\n */ int a;\n"}[language]
    with pytest.raises(ValueError, match=f"^line 3: .*{cause}"):
        to_one_line(start + bad, language)


@pytest.mark.parametrize(
    ("language", "line", "source"),
    [
        ("python", 'x = a > > 1 , " > ▁ > " , a < < 1', 'x = a >> 1 , "> >" , a << 1'),
        ("python", "x = Rb ' \\ d ' + ' \\ ' ' if ' INDENT '", "x = Rb'\\d' + '\\'' if 'INDENT'"),
        ("python", '""" a STRNEWLINE TABSYMBOL b """', '"""a\n\tb"""'),
        ("python", "# it ' s ENDCOM x = ' # '", "# it ' s\nx = '#'"),
        ("python", 'f ( " a NEW_LINE g ( " b " )', 'f ( " a\ng ( "b" )'),
        ("python", "if a : INDENT b NEW_LINE DEDENT c", "if a : INDENT b\nc"),
        ("java", 'x = a > > > 1 + " > ▁ > ; " ; }', 'x = a >>> 1 + "> >;" ;\n}\n'),
        ("java", "x = a // b ; /* c */", "x = a / / b ;\n/ * c */\n"),
    ],
)
def test_source_is_rebuilt_token_by_token_and_never_repaired(language, line, source):
    assert to_source(line, language) == source


def test_formatted_java_is_as_people_write_it():
    assert formatted(to_one_line(JAVA_SOURCE, "java"), "java") == JAVA_SOURCE
    assert_round_trip(JAVA_SOURCE, "java")


def test_formatted_python_keeps_the_spelling_of_literals():
    source = "for i in a[1:]:\n    print(-i + 0xff, 1e9, end=f\"{b['c']} \\n\")\n"
    assert formatted(to_one_line(source, "python"), "python") == source


@pytest.mark.parametrize("language", ["java", "python"])
def test_what_does_not_parse_is_left_plain(language):
    line = "print ( x + ) ;"
    assert formatted(line, language) == to_source(line, language)


@pytest.mark.parametrize("name", ["argparse", "textwrap", "json.encoder", "shlex", "fractions"])
def test_the_standard_library_keeps_its_tree(name):
    source = inspect.getsource(importlib.import_module(name))
    line = to_one_line(source, "python")
    assert python_tree(to_source(line, "python")) == python_tree(source)


def test_random_literals_keep_their_text():
    rng = random.Random(0)
    pieces = [*" \t\xa0a0.#>/*;é{}", "NEW_LINE", "ENDCOM", "INDENT", "STR", " NEWLINE"]
    pieces += ["\\\\", '\\"', "\\'", "\\n", "\\0"]
    for _ in range(400):

        def text(*more):
            return "".join(rng.choices([*pieces, *more], k=rng.randrange(7)))

        prefix, short, long = rng.choice(["", "r", "u", "R"]), text("'"), text("\n", '"a', "\\\n")
        field = text().replace("{", "{{").replace("}", "}}")
        source = f'x = [{prefix}"{short}" "", {prefix}"""{long}""", f"{field}{{x[\'}}\']:>3}}"]'
        assert_round_trip(source, "python")
        assert_round_trip(f'String s = "{short}" + """\n{long}""";', "java")


@pytest.mark.parametrize("language", ["java", "python"])
def test_nothing_that_a_model_writes_raises(language):
    rng = random.Random(0)
    pieces = [*"\"'\\(){}<>/*#;▁\0\n\ud800 x1", '"""', " NEW_LINE ", " INDENT ", " DEDENT "]
    pieces += [" import ", " class ", " f ( ) { ", " STRNEWLINE "]
    lines = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(2000)]
    lines += ["x = " + "( " * 3000 + "1" + " )" * 3000 + " ;", "x = " + "- " * 3000 + "1 ;"]
    for line in lines:
        unit = compile_unit(line, language)
        assert all(1 <= unit.position(n) <= unit.length for n in (None, 0, 1, 2, 10**6))
        assert "x" not in line.split("#")[0] or "x" in formatted(line, language)


@pytest.mark.parametrize("language", ["java", "python"])
def test_real_programs_are_written_as_the_data_has_them(real_data, language):
    path = real_data / "avatar-tc" / f"valid.java-python.{language}"
    lines = path.read_text(encoding="utf-8").splitlines()
    same = sum(to_one_line(to_source(line, language), language) == line for line in lines)
    assert same > len(lines) * 0.95  # The rest were padded by hand, or in another way.
