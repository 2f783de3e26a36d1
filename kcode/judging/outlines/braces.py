"""Outlines Java, JavaScript and C++ by their tokens and brackets.

Tree-sitter would be more exact, but recovering from errors takes it quadratic time on some texts.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from kcode.judging.outlines.statement import Statement

DECLARED = re.compile(r"(?<![\w$.])([\w$]++)\s*+\([^(){};]*+\)[\w\s,]{0,80}+\{")

_TOKEN = re.compile(
    r"""(?P<marks>`{3,}|^~{3,}|</?(?:think|thinking|reasoning|answer)>)
    | (?P<prose>^(?:[A-Z][a-z']*+[,.!:]?(?=\s|$)|[-*>]++[ A-Z]|\d++\.[ ]|\#++[ ][A-Z])
        (?:[^\r\n=/;{}`]*+(?<![,()])\r?$|[^\n]*[.:!?]\r?$))
    | (?P<comment>//[^\n]*|/\*(?s:.*?)(?:\*/|\Z))
    | (?P<directive>\#[ \t]*+[a-z](?:\\\n|[^\n])*+)
    | (?P<text>"{3}(?s:.*?)(?:"{3}|\Z)|"(?:\\.|[^"\n])*+"?|(?<!\w)'(?:\\.|[^'\n])*+'?
        | `(?:\\.|[^`])*+`?
        | (?:(?<=[(=,])|(?<=[(=,][ ]))/(?:\\.|[^/\n]){1,200}+/)  # A regular expression.
    | (?P<word>[\w$]++) | (?P<sign>\S)""",
    re.VERBOSE | re.MULTILINE,
)
_TYPES = {"class", "struct", "interface", "enum", "record"}
# JavaScript needs no semicolon before these.
_OPENERS = {"function", "const", "let", "var", "console", "module"}
_CONTINUERS = {"else", "catch", "finally", ";", ".", ","}
_NOT_TYPES = {"new", "return", "else", "await", "throw"}


def is_program(text: str) -> bool:
    """Whether it is all code. It may be a body, which closes more brackets than it opens."""
    return not any(_interruptions(text))


def runs(text: str) -> Iterator[str]:
    """The stretches of code between lines of prose."""
    start = 0
    for token in _interruptions(text):
        yield text[start : token.start()]
        start = token.end()
    yield text[start:]


def outline(code: str) -> list[Statement] | None:
    """None if it has prose, or brackets that do not pair."""
    groups: list[list[tuple[re.Match[str], int]]] = []
    depth, last = 0, None
    for token, depth in _tokens(code):
        if depth < 0 or token["marks"] or (token["prose"] and not depth):
            return None
        is_after = last is None or last[0] in ";}" or last["directive"]
        is_line = last is None or "\n" in code[last.end() : token.start()]
        begins = (is_after and token[0] not in _CONTINUERS) or token[0] in _OPENERS
        if last is None or (not depth and is_line and begins and token[0] not in ")]}"):
            groups.append([])
        groups[-1].append((last := token, depth))
    if depth or (last and last[0] in "([{"):
        return None
    ends = [0, *(code.find("\n", group[-1][0].end()) + 1 for group in groups[:-1]), len(code)]
    spans = itertools.pairwise(ends)
    return [_statement(code[slice(*next(spans))], group) for group in groups]


def _tokens(code: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each token but comments, with the number of pairs of brackets around it."""
    depth = 0
    for token in _TOKEN.finditer(code):
        if not token["comment"]:
            depth -= token[0] in (")", "]", "}")
            yield token, depth
            depth += token[0] in ("(", "[", "{")


def _interruptions(text: str) -> Iterator[re.Match[str]]:
    return (one for one, depth in _tokens(text) if one["marks"] or (one["prose"] and depth <= 0))


def _statement(text: str, tokens: list[tuple[re.Match[str], int]]) -> Statement:
    words = [token[0] for token, _ in tokens]
    if words[0] in ("import", "using", "package") or re.match(r"#\s*include", words[0]):
        return Statement(text, "import", set(), set(), set())
    if macro := re.match(r"#\s*define\s+(\w+)", words[0]):
        return Statement(text, "other", {macro[1]}, set(), set())
    reads = {word for before, word in itertools.pairwise(["", *words]) if before != "."}
    reads |= {"System.in"} if "System" in reads and "in" in words else set()
    outer = [token[0] for token, depth in tokens if not depth]
    head = [*itertools.takewhile(lambda word: word not in ("(", "[", "{", "=", ";"), outer)]
    after = outer[len(head) :]
    if after[:2] == ["[", "]"] and "(" in after and "=" not in after:  # It returns an array.
        head, after = outer[: outer.index("(")], outer[outer.index("(") :]
    named = [name for word, name in itertools.pairwise(head) if word in _TYPES]
    if named and after[:1] == ["{"]:
        members = [token[0] for token, depth in tokens if depth == 1]
        methods = {
            name
            for before, name, sign in zip(members, members[1:], members[2:], strict=False)
            if sign == "(" and before not in _NOT_TYPES and (before[0].isalpha() or before in ">]")
        }
        return Statement(text, "class", {named[-1], *methods}, reads - methods, set())
    if len(head) < 2 or head[-2] in (".", *_NOT_TYPES) or head[0] == "cout":
        return Statement(text, "other", set(), reads, {words[0]})
    is_function = (after[:1] == ["("] and "{" in after) or "function" in after or ">" in after
    kind: Any = "function" if is_function else "other"
    return Statement(text, kind, {head[-1]}, reads - {head[-1]}, set())
