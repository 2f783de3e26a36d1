"""Lays tokens out for a person: a statement to a line, two spaces of indent, no column limit.

It stands in for clang-format, which would be a program to install and a process for each sample.
"""

import functools
import re
from collections.abc import Sequence

from kcode.execution.opencl.lexer import NAME, is_literal, lex

_TYPE = re.compile(
    r"(u?(char|short|int|long)|float|double|half)\d*|void|bool|(un)?signed|const|volatile|\w+_t"
)
_BEFORE_OPERAND = frozenset(["return", "case", "else", "do"])
_SPACED_CALLS = _BEFORE_OPERAND | {"if", "for", "while", "switch"}
_TIGHT_BEFORE = frozenset(";,)].[") | {"->"}
_TIGHT_AFTER = frozenset("([.!~") | {"->"}


def formatted(tokens: Sequence[str]) -> str:
    """Lexing the result gives the tokens again, whether or not they make a program.

    >>> text = "kernel void A(global int*a){if(*a){a[0]=-1*(int)a[1];}else{a[1]++;}}"
    >>> print(formatted(lex(text)))
    kernel void A(global int* a) {
      if (*a) {
        a[0] = -1 * (int)a[1];
      } else {
        a[1]++;
      }
    }
    """
    lines: list[str] = []
    opened: list[str] = []  # "(", "[", "block", "do", or "list" for an initializer.
    line, before, is_tight, has_operand = "", "", False, False
    for token, after in zip(tokens, [*tokens[1:], ""], strict=False):
        closed = opened.pop() if opened and token in (")", "]", "}") else ""
        if line and closed in ("block", "do") and token == "}":
            lines.append(line)
            line = ""
        is_label = token == ":" and "?" not in line
        is_pointer = token == "*" and bool(_TYPE.fullmatch(before))
        is_postfix = token in ("++", "--") and has_operand
        is_call = token == "(" and before not in _SPACED_CALLS and has_operand
        is_tight |= is_label or is_pointer or is_postfix or is_call
        is_tight |= token in _TIGHT_BEFORE or closed == "list"
        if not line:
            line = "  " * sum(kind in ("block", "do") for kind in opened)
        elif not is_tight or _would_fuse(before, token):
            line += " "
        line += token

        if token == "{":
            is_list = before == "=" or opened[-1:] in (["("], ["["], ["list"]) or is_tight
            opened.append("list" if is_list else "do" if before == "do" else "block")
        elif token in ("(", "["):
            opened.append(token)
        is_cast = token == ")" and _ends_with_cast(line)
        is_unary = token in ("+", "-", "*", "&", "++", "--") and not has_operand and not is_pointer
        is_inline = opened[-1:] in (["("], ["["], ["list"])
        is_tight = token in _TIGHT_AFTER or is_unary or is_cast or (token == "{" and is_inline)
        is_word = bool(NAME.fullmatch(token)) and token not in _BEFORE_OPERAND
        has_operand = is_word or is_literal(token) or is_postfix or token in (")", "]")
        has_operand &= not is_cast
        goes_on = after in ("else", ";", ",", ")") or closed in ("do", "list")
        ends = token in (";", "{") or is_label or (token == "}" and not goes_on)
        # A lone quote would take in what follows it on its line.
        if (ends and not is_inline) or token in ('"', "'"):
            lines.append(line)
            line = ""
        before = token
    return "\n".join([*lines, line] if line else lines)


def _ends_with_cast(line: str) -> bool:
    start = line.rfind("(")
    words = line[start + 1 : -1].replace("*", " ").split()
    is_call = NAME.fullmatch(line[start - 1 : start])
    return bool(words and _TYPE.fullmatch(words[-1]) and not is_call)


@functools.lru_cache(maxsize=4096)
def _would_fuse(before: str, token: str) -> bool:
    return before == token == "." or lex(before + token) != [before, token]
