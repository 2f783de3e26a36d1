"""Java in the one-line form."""

import re

from kcode.environments.translation.forms.literals import padded
from kcode.environments.translation.forms.unit import Unit
from kcode.environments.translation.forms.words import java_words

_TOKEN = re.compile(
    r"""(?P<skipped>[ \t\f\n]+|//.*|/\*[\s\S]*?\*/)
    |(?P<literal>"{3}(?:\\[\s\S]|(?!"{3})[^\\])*+"{3}
        |(?!"{3})"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])++')
    |(?P<unclosed>/\*|["'])
    |0[xX](?:[\w.]|(?<=[pP])[-+])*+|\.?\d(?:[\w.]|(?<=[eE])[-+])*+
    |non-sealed\b|(?:[\w$]|[^\0-\x7f\s]|\\u+[0-9a-fA-F]{4})++
    |\.\.\.|->|::|\+\+|--|&&|\|\||(?:<<|>>>?|[-+*/%&|^!=<>])=?|[][(){};,.@~?:]
    |(?P<stray>.)""",
    re.VERBOSE,
)
# The data closes type arguments with `> >`. A shift mistaken for one is rejoined all the same.
_NESTED_TYPE = re.compile(r"( < [\w .,?[\]>]{,200}< [\w .,?[\]<>]{,200}?)(>>>?)(?= )")
_DEPTH = {"{": 1, "(": 1, "}": -1, ")": -1}
_TYPE = re.compile(r"(?<!\. )(?<![\w$])(?:class|interface|enum|record [\w$]+)(?![\w$])")
_METHOD = re.compile(r"\( (?:\[ \] )*(?:throws [^{]*)?\{")
_WRAPPER = "import java.io.*; import java.math.*; import java.util.*; public class Main {"


def to_one_line(source: str) -> str:
    words = []
    for token in _TOKEN.finditer(source):
        try:
            if token["unclosed"]:
                raise ValueError(f"{token[0]} is never closed")
            if token["stray"]:
                raise ValueError(f"{token[0]!r} is not Java")
            if not token["skipped"]:
                words.append(padded(token[0]) if token["literal"] else token[0])
        except ValueError as error:
            number = source.count("\n", 0, token.start()) + 1
            raise ValueError(f"line {number}: {error}") from None
    return _NESTED_TYPE.sub(lambda found: found[1] + " ".join(found[2]), " ".join(words))


def to_source(line: str) -> str:
    """Breaks lines after braces and statements, and indents them."""
    text, level, parentheses, fresh = [], 0, 0, True
    for word in java_words(line):
        level = max(level - (word == "}"), 0)
        text.append("    " * level + word if fresh else " " + word)
        level += word == "{"
        parentheses = max(parentheses + (word == "(") - (word == ")"), 0)
        if fresh := word in ("{", "}") or (word == ";" and not parentheses):
            text.append("\n")
    return "".join(text) + ("" if fresh else "\n")


def compile_unit(line: str) -> Unit:
    """One token to a line, so that the compiler's line number names a token."""
    words = java_words(line)
    pieces = list(enumerate(words or [""], 1))
    if _is_bare_function(words):
        start = 0
        while words[start] in ("package", "import") and ";" in words[start:-1]:
            start = words.index(";", start) + 1
        pieces.insert(start, (start + 1, _WRAPPER))
        pieces.append((len(words), "}"))
    return Unit.of(pieces)


def _is_bare_function(words: list[str]) -> bool:
    """A method beside a class is not: that class closed too early, and must fail."""
    outermost, depth = [], 0
    for word in words:
        if depth <= 0:
            outermost.append('""' if word[0] in "\"'" else word)
        depth += _DEPTH.get(word, 0)
    outline = " ".join(outermost)
    return bool(_METHOD.search(outline)) and not _TYPE.search(outline)
