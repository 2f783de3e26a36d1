"""Splits a line of the one-line form into tokens of real source."""

import re

from kcode.environments.translation.forms.literals import unpadded

# Padding may come between a backslash and what it escapes.
_LITERAL = "|".join(rf"{q}(?:\\ *+.|(?!{q})[^\\])*+{q}" for q in ('"""', "'''", '"', "'"))
_LITERALS = re.compile(_LITERAL)
_JAVA_WORD = re.compile(rf"(?:{_LITERAL}|[^ \t/]|/(?![/*]))++/?|/")
_PYTHON_WORD = re.compile(rf"#(?:.*\S)?|(?:{_LITERAL}|[^ \t#])++")
_SHIFT = re.compile("(?:<<|>>>?)=?")
_PREFIXES = frozenset(["r", "u", "f", "b", "rf", "fr", "rb", "br"])


def java_words(line: str) -> list[str]:
    """The form has no Java comments, so `//` is two tokens, and the error that it should be."""
    return _words(_JAVA_WORD, line, frozenset())


def python_words(line: str) -> list[str]:
    """The tokens of one logical line. A comment is one."""
    return _words(_PYTHON_WORD, line, _PREFIXES)


def _words(pattern: re.Pattern[str], line: str, prefixes: frozenset[str]) -> list[str]:
    """Whatever touches stays one token. Split shifts and string prefixes are rejoined."""
    words: list[str] = []
    for word in pattern.findall(line.replace("\n", " ").replace("\r", " ")):
        if word[0] != "#" and ('"' in word or "'" in word):
            word = _LITERALS.sub(lambda literal: unpadded(literal[0]), word)
        if words and (
            (word[0] in "<>" and _SHIFT.fullmatch(words[-1] + word))
            or (word[0] in "\"'" and words[-1].lower() in prefixes)
        ):
            words[-1] += word
        else:
            words.append(word)
    return words
