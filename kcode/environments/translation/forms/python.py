"""Python in the one-line form."""

import re

from kcode.environments.translation.forms.python_lexer import Line, logical_lines
from kcode.environments.translation.forms.unit import Unit
from kcode.environments.translation.forms.words import python_words

_LINE_END = re.compile(r"(?<!\S)(?:NEW_LINE|ENDCOM)(?!\S)")
_PLAIN_STRING = re.compile(r"""(?:[rRuU] )?["']""")
_DEFINITIONS = re.compile(r"(?:async )?def |class ")


def to_one_line(source: str) -> str:
    words, level = [], 0
    for line in _without_docstrings(logical_lines(source)):
        words += ["INDENT"] * (line.level - level) + ["DEDENT"] * (level - line.level)
        words += [*line.words, "NEW_LINE"]
        level = line.level
    return " ".join(words + ["DEDENT"] * level)


def to_source(line: str) -> str:
    return compile_unit(line).source


def compile_unit(line: str) -> Unit:
    """A layout word that does not lead its line stays there, for the compiler to refuse."""
    lines, level = [], 0
    for text in _LINE_END.split(line):
        words = python_words(text)
        if words[:1] == ["INDENT"]:
            level, words = level + 1, words[1:]
        else:
            closed = next((i for i, word in enumerate(words) if word != "DEDENT"), len(words))
            level, words = max(level - closed, 0), words[closed:]
        lines.append("    " * level + " ".join(words) if words else "")
    return Unit.of(enumerate(lines, 1))


def _without_docstrings(lines: list[Line]) -> list[Line]:
    """A docstring that is the whole body becomes `pass`."""
    kept = []
    for index, line in enumerate(lines):
        before = lines[index - 1]
        opens_body = before.level < line.level and _DEFINITIONS.match(" ".join(before.words))
        first = opens_body if index else not line.level
        if not (first and all(_PLAIN_STRING.match(word) for word in line.words)):
            kept.append(line)
        elif index and (index + 1 == len(lines) or lines[index + 1].level != line.level):
            kept.append(Line(line.level, ["pass"]))
    return kept
