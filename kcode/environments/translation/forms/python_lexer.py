"""Lexes Python source. `tokenize` is not used: its f-strings and errors changed in 3.12."""

import re
from typing import NamedTuple

from kcode.environments.translation.forms.literals import padded

_TOKEN = re.compile(
    r"""(?P<skipped>[ \t\f]+|\#.*|\\\n)|(?P<end>\n)
    |(?P<prefix>(?i:[rubf]|[fb]r|r[fb]))?(?P<literal>
        (?P<long>"{3}|'{3})(?:\\[\s\S]|(?!(?P=long))[^\\])*+(?P=long)
        |(?!"{3}|'{3})(?P<short>["'])(?:\\[\s\S]|(?!(?P=short))[^\\\n])*+(?P=short))
    |(?P<unclosed>"{3}|'{3}|["'])
    |0[xX][0-9a-fA-F_]+|0[bBoO][0-9_]+|(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d[\d_]*)?[jJ]?
    |(?:\w|[^\0-\x7f\s])++
    |\.\.\.|->|!=|(?:\*\*|//|<<|>>|[-+*/%&|^@:=<>])=?|[][(){};,.~]
    |(?P<stray>.)""",
    re.VERBOSE,
)
_IN_FIELD = re.compile(r"""'[^'\n]*'|"[^"\n]*"|.""", re.DOTALL)
_LAYOUT = ("NEW_LINE", "INDENT", "DEDENT", "ENDCOM")


class Line(NamedTuple):
    """A logical line. Its literals are padded."""

    level: int
    words: list[str]


def logical_lines(source: str) -> list[Line]:
    lines: list[Line] = []
    margins = [""]
    brackets: list[re.Match[str]] = []
    start: int | None = 0  # Of this line, until its first token is met.
    try:
        for token in _TOKEN.finditer(source):
            if token["end"] and not brackets:
                start = token.end()
            if token["end"] or token["skipped"]:
                continue
            if start is not None:
                _indent(margins, source[start : token.start()].split("\\")[0].split("\f")[-1])
                lines.append(Line(len(margins) - 1, []))
                start = None
            lines[-1].words.append(_word(token))
            if token[0] in ("(", "[", "{"):
                brackets.append(token)
            elif token[0] in (")", "]", "}"):
                brackets = brackets[:-1]
        if brackets:
            token = brackets[-1]
            raise ValueError(f"{token[0]} is never closed")
    except ValueError as error:
        number = source.count("\n", 0, token.start()) + 1
        raise ValueError(f"line {number}: {error}") from None
    return lines


def _indent(margins: list[str], margin: str) -> None:
    if margin in margins:
        del margins[margins.index(margin) + 1 :]
    elif margin.startswith(margins[-1]):
        margins.append(margin)
    else:
        raise ValueError("its indentation matches no outer block; check its tabs and spaces")


def _word(token: re.Match[str]) -> str:
    if token["unclosed"]:
        raise ValueError(f"{token[0]} is never closed")
    if token["stray"]:
        raise ValueError(f"{token[0]!r} is not Python")
    if token[0] in _LAYOUT:
        raise ValueError(f"the one-line form keeps the name {token[0]} for layout; rename it")
    if not token["literal"]:
        return token[0]
    prefix = token["prefix"] or ""
    if "f" in prefix.lower() and _ends_inside_a_field(token["literal"]):
        raise ValueError("an f-string ends inside its braces; use the other kind of quote there")
    return f"{prefix} {padded(token['literal'])}".lstrip()


def _ends_inside_a_field(literal: str) -> bool:
    """True of the start of `f"{row["a"]}"`, which 3.12 allows and the form cannot hold."""
    depth = index = 0
    while index < len(literal):
        if depth and (found := _IN_FIELD.match(literal, index)):
            piece = found[0]
            depth -= piece == "}"
        else:
            piece = "{{" if literal.startswith("{{", index) else literal[index]
        depth += piece == "{"
        index += len(piece)
    return depth > 0
