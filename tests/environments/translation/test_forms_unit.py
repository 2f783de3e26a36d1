"""Lengths and error positions, from the real compilers."""

import pytest

from kcode.environments.translation.forms import compile_unit
from kcode.execution.program import Script
from tests.environments.translation.jdk import java_row, needs_jdk

MAIN = "public static void main ( String [ ] args ) { int x = 1 ; System . out . println ( x ) ; }"
J = f"public class Main {{ {MAIN} }}"
FUNCTION = "int f ( List < BigInteger > a ) { return a . size ( ) ; }"


@pytest.mark.parametrize(
    ("language", "line", "length", "error"),
    [
        java_row(J.replace("1", '" a ▁ b " . length ( ) > > 1'), 37, None),
        java_row(J.replace("1", "4 // + 2"), 35, 21),
        java_row(FUNCTION, 18, None),
        java_row(FUNCTION.replace("return a", "return b"), 18, 12),
        java_row(FUNCTION.removesuffix(" }"), 17, 17),
        java_row("import java . time . * ; Year f ( ) throws Error { return null ; }", 18, None),
        java_row("import java . time . * ; Year f ( ) { return b ; }", 16, 14),
        java_row("class A { } void f ( ) { }", 10, 5),
        java_row("void f ( ) { } } class A {", 10, 1),
        java_row("int x = 1 ;", 5, 1),
        ("python", 'x = """ STRNEWLINE STRNEWLINE """ NEW_LINE y = NEW_LINE z NEW_LINE', 4, 2),
        ("python", "x NEW_LINE NEW_LINE INDENT y NEW_LINE", 4, 3),
    ],
)
def test_length_and_first_error(toolchains, language, line, length, error):
    unit = compile_unit(line, language)
    [result] = toolchains.compile(language, [unit.source])
    assert (unit.length, None if result.ok else unit.position(result.line)) == (length, error)


@needs_jdk
def test_a_program_and_a_bare_main_run_as_they_are(toolchains):
    scripts = [Script(compile_unit(line, "java").source, ("",)) for line in (J, MAIN)]
    assert [run.output for [run] in toolchains.run("java", scripts)] == ["1\n", "1\n"]


def test_a_text_block_is_one_token_on_several_lines():
    unit = compile_unit('s = """ STRNEWLINE a STRNEWLINE """ ;', "java")
    assert [unit.position(line) for line in range(1, 7)] == [1, 2, 3, 3, 3, 4]
