"""Python laid out for people, by `ast.unparse`."""

import ast
import warnings

from kcode.environments.translation.forms.python import to_source


def formatted(line: str) -> str:
    source = to_source(line)
    try:
        with warnings.catch_warnings(action="ignore"):
            text = ast.unparse(_KeepSpelling(source).visit(ast.parse(source)))
            same = ast.dump(ast.parse(text)) == ast.dump(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # The last two: deep nesting.
        return source
    return text + "\n" if text and same else source


class _KeepSpelling(ast.NodeTransformer):
    """Passes literals off as names, or `0xff` and `1e9` would become 255 and 1000000000.0."""

    def __init__(self, source: str) -> None:
        self.source = source

    def visit_Constant(self, node: ast.expr) -> ast.expr:
        text = ast.get_source_segment(self.source, node)
        return ast.Name(text) if text and not text.isdigit() else node

    visit_JoinedStr = visit_Constant
