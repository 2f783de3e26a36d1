"""Outlines Python by its syntax tree."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from kcode.judging.assertions import FUNCTIONS, parse
from kcode.judging.outlines.statement import Statement

# Python's parser takes quadratic time on some long texts, so those count as not parsing.
MOST_CHARACTERS = 100_000
DECLARED = re.compile(r"^[ \t]*+(?:async def|def|class) (\w+)", re.MULTILINE)

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_CODE = re.compile(
    r"(?:async )?def \w|class \w+\s*[:(]|import [\w.]+(?:,| as |\s*(?:[#;]|$))|from [\w.]+ import "
    r"|@\w|[)\]}]|\"\"\"|'''|(?:assert|return|raise|del|global) |(?:else|try|except|finally)\s*:"
    r"|(?:if|elif|for|while|with|except|match)\b[^#]*(?::\s*(?:#|$)|[(\[\\]$)"
    r"|[A-Za-z_][\w.]*+(?:[(\[]|(?:, *\*?[\w.]++)*+(?:: [\w.]++(?:\[[^=]*\])?)? *[-+*/%|&]?=)"
)
_AFTER_WORDS = re.compile(r"(?<=[:.!] )def \w+\(")
_TRIPLE_QUOTE = re.compile("\"\"\"|'''")


def tree(code: str) -> ast.Module | None:
    try:
        return parse(code, "") if len(code) <= MOST_CHARACTERS else None
    except ValueError:
        return None


def outline(code: str) -> list[Statement] | None:
    """None if it does not parse."""
    if (module := tree(code)) is None:
        return None
    lines, start = _LINE.findall(code), 0
    statements: list[Statement] = []
    for node in module.body:
        end = len(lines) if node is module.body[-1] else node.end_lineno or 0
        own = _statement("".join(lines[start:end]), node)
        if node.lineno <= start:  # It follows a semicolon.
            last = statements.pop()
            for names, more in zip(last[2:], own[2:], strict=True):
                names.update(more)
            own = last._replace(text=last.text + own.text)
        statements.append(own)
        start = end
    return statements


def runs(text: str) -> Iterator[str]:
    """The stretches of code between lines of prose, each with its indentation."""
    lines: list[str] = []
    margin, quote, is_continued = 0, "", False
    for line in _LINE.findall(text):
        content = line.strip()
        indent = len(line) - len(line.lstrip())
        is_inside = quote or is_continued or indent > margin or content[:1] in ("", "#")
        is_code = not (lines and is_inside) and _is_code(content)
        if lines and not is_inside and not (is_code and indent == margin):
            yield "".join(lines)
            lines = []
        if not lines:
            if not is_code and (found := _AFTER_WORDS.search(line)):
                line, indent = line[found.start() :], 0
            elif not is_code:
                continue
            margin = indent
        lines.append(line)
        is_continued = content.endswith(tuple("([{,\\")) and "#" not in content
        for mark in _TRIPLE_QUOTE.findall(line):
            quote = "" if mark == quote else quote or mark
    if lines:
        yield "".join(lines)


def _is_code(line: str) -> bool:
    """A word or two can parse, and a sentence can begin as a statement does."""
    if _CODE.match(line) and (line[-1] not in ".!?" or "#" in line):
        return True
    return ("(" in line or "=" in line) and line[0].isidentifier() and tree(line) is not None


def _statement(text: str, node: ast.stmt) -> Statement:
    if isinstance(node, ast.Import | ast.ImportFrom):
        names = {(alias.asname or alias.name).partition(".")[0] for alias in node.names} - {"*"}
        return Statement(text, "import", names, set(), set())
    binds, reads, changes, declared = set[str](), set[str](), set[str](), set[str]()
    for inner in ast.walk(node):
        match inner:
            case ast.Name(name, context):
                (reads if isinstance(context, ast.Load) else binds).add(name)
            case ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                binds.add(name)
            case ast.alias(name, asname):
                binds.add((asname or name).partition(".")[0])
            case ast.Global(global_names):
                declared.update(global_names)
            case (
                ast.Subscript(value, ctx=ast.Store())
                | ast.Attribute(value, ctx=ast.Store())
                | ast.Expr(ast.Call(ast.Attribute(value)))
                | ast.AugAssign(value)
            ):
                while isinstance(value, ast.Subscript | ast.Attribute):
                    value = value.value
                changes.add(getattr(value, "id", ""))
    if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        kind: Any = "class" if isinstance(node, ast.ClassDef) else "function"
        kind = "stub" if all(map(_is_placeholder, node.body)) else kind
        return Statement(text, kind, {node.name}, reads - binds | declared, set())
    is_lambda = isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda)
    if isinstance(node, ast.Assign):  # Not the variables of its lambdas and comprehensions.
        targets = (one for target in node.targets for one in ast.walk(target))
        binds &= {one.id for one in targets if isinstance(one, ast.Name)}
    return Statement(text, "function" if is_lambda else "other", binds, reads, changes)


def _is_placeholder(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return node.value.value is ... or isinstance(node.value.value, str)
    return isinstance(node, ast.Pass | ast.Raise)
