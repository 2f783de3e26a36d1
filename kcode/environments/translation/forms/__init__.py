"""AVATAR's one-line form, to and from real source. See docs/one-line-form.md."""

from kcode.environments.translation.forms import java, java_format, python, python_format
from kcode.environments.translation.forms.unit import Unit

__all__ = ["Unit", "compile_unit", "formatted", "to_one_line", "to_source"]


def to_one_line(source: str, language: str) -> str:
    """Ordinary source in the one-line form, without its comments and docstrings.

    Raises `ValueError`, naming the line, if it cannot be lexed or the form cannot hold it.
    """
    text = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return {"java": java.to_one_line, "python": python.to_one_line}[language](text)


def to_source(line: str, language: str) -> str:
    """The program that `line` spells, right or wrong, with a space between tokens."""
    return {"java": java.to_source, "python": python.to_source}[language](line)


def formatted(line: str, language: str) -> str:
    """The same program, laid out for people. One that does not parse is left as `to_source`."""
    return {"java": java_format.formatted, "python": python_format.formatted}[language](line)


def compile_unit(line: str, language: str) -> Unit:
    """What to compile and run, and how to place the compiler's first error in `line`."""
    return {"java": java.compile_unit, "python": python.compile_unit}[language](line)
