"""Finds the functions in source text, with tree-sitter."""

import ast
import bisect
import contextlib
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from tree_sitter import Node

from kcode.data.functions.api_sequences import Scopes, api_sequence
from kcode.data.functions.definitions import Definition
from kcode.data.functions.function import Features, Function
from kcode.data.functions.languages import Language, language_of, text_of
from kcode.data.functions.parsing import parse
from kcode.data.functions.recovery import windows
from kcode.data.functions.words import body_tokens, first_sentence, split_words
from kcode.data.source_folders import Skipped, files_in, read_source_file

ATTRIBUTES = "attribute_item", "decorator"  # Rust's and TypeScript's stand beside their function.
_STRINGS = "string", "concatenated_string", "parenthesized_expression"
_BEFORE_STATEMENT = re.compile(rb"(?:\s|#.*)*")


def source_paths(root: Path, skipped: Skipped) -> Iterator[tuple[str, Path, Language]]:
    """The relative path, path and language of each file under `root`, which may be one file."""
    is_folder = root.is_dir()
    for path in files_in(root, skipped) if is_folder else [root]:
        if language := language_of(path):
            relative = "/".join(path.parts[len(root.parts) :]) if is_folder else path.name
            yield relative.encode(errors="replace").decode(), path, language
        else:
            skipped.add("in no supported language", path)


def source_files(root: Path, skipped: Skipped) -> Iterator[tuple[str, str, Language]]:
    """As `source_paths`, with each text in place of its path."""
    for name, path, language in source_paths(root, skipped):
        if (text := read_source_file(path, skipped)) is not None:
            yield name, text, language


def functions_in(text: str, language: Language, path: str, skipped: Skipped) -> list[Function]:
    """Every function with a body, nested ones too, in order. Counts what does not parse."""
    found = searchable_in(text, language, path)
    for window in (one for one in found if not one.name):
        skipped.add("pieces of files that do not parse", f"{path}:{window.line}")
    return [one for one in found if one.name]


def searchable_in(text: str, language: Language, path: str) -> list[Function]:
    """The functions, and windows of what does not parse, which have no name or description."""
    file = _File(text, language)
    found = [*map(file.function, file.definitions), *file.windows()]
    return sorted((one._replace(path=path) for one in found), key=lambda one: one.line)


def from_snippet(
    code: str,
    language: Language | None,
    name: str = "",
    on_fault: Callable[[], None] = lambda: None,
) -> Function:
    """A data set's function, with any beside it. The one called `name`, or the first, names it.

    If none can be found, it has only its words. `on_fault` hears of that, and of a syntax error.
    """
    parts, end, has_error = [], 0, False
    if language:
        is_java = language.name == "java"  # A constructor parses only in a class.
        file = _File(f"class $ {{\n{code}\n}}" if is_java else code, language)
        has_error = file.root.has_error
        for one in file.definitions:
            if one.start >= end:
                parts.append(file.function(one))
                end = one.end
    if has_error or not parts:
        on_fault()
    return joined(parts, code, language, name)


def joined(parts: list[Function], code: str, language: Language | None, name: str) -> Function:
    """A snippet's outermost functions as one."""
    if not parts:
        kind = language.name if language else ""
        features = Features(tuple(split_words(name)), (), body_tokens(code, kind))
        return Function(code, code, "", features, name, kind)
    main = next((part for part in parts if part.name == name), parts[0])
    features = main.features._replace(
        api=tuple(word for part in parts for word in part.features.api),
        tokens=tuple(dict.fromkeys(word for part in parts for word in part.features.tokens)),
    )
    bare = "\n\n".join(part.bare for part in parts)
    return main._replace(code=code, bare=bare, features=features, line=0)


class _File:
    def __init__(self, text: str, language: Language) -> None:
        self._source, self._language, self._scopes = text.encode(), language, Scopes()
        self._parsed = parse(self._source, language)
        self.root, self.definitions = self._parsed.root, self._parsed.definitions
        self._line_ends = [match.start() for match in re.finditer(b"\n", self._source)]

    def function(self, one: Definition) -> Function:
        language, span, start = self._language, self._span, one.start
        if language.name == "python":
            documentation, cut, resumed = self._docstring(one)
            inner = span(one.body_start, cut) + span(resumed, one.body_end)
            bare = span(start, cut) + span(resumed, one.end).lstrip()
        else:
            above = self._above(one)
            start = above[0].start_byte if above else start
            comments = (text_of(node).rstrip() for node in above if node.type not in ATTRIBUTES)
            kept = [text_of(node) for node in above if node.type in ATTRIBUTES]
            documentation, inner = "\n".join(comments), span(one.body_start, one.body_end)
            bare = "\n".join([*kept, span(one.start, one.end)])
        extent = (one.node.start_byte if one.node else one.name_start + 1), one.end
        node = one.node or self.root.descendant_for_byte_range(*extent) or self.root
        api = api_sequence(node, extent, self._parsed.language, self._scopes)
        features = Features(tuple(split_words(one.name)), api, body_tokens(inner, language.name))
        return Function(
            code=self._dedented(start, span(start, one.end)),
            bare=self._dedented(start, bare).rstrip(),
            description=first_sentence(documentation),
            features=features,
            name=one.name,
            language=language.name,
            line=self._line(one.name_start),
        )

    def windows(self) -> Iterator[Function]:
        if not self._parsed.doubts:
            return
        taken = [
            (min([one.start, *(node.start_byte for node in self._above(one))]), one.end)
            for one in self.definitions
        ]
        kind = self._language.name
        for start, end in windows(self._source, self._parsed.doubts, taken):
            code = self._dedented(start, self._span(start, end)).rstrip()
            features = Features((), (), body_tokens(code, kind))
            yield Function(code, code, "", features, "", kind, line=self._line(start))

    def _span(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="ignore")

    def _line(self, place: int) -> int:
        return bisect.bisect_left(self._line_ends, place) + 1

    def _margin(self, place: int) -> bytes:
        """The first 200 bytes of what precedes `place` on its line."""
        start = self._source.rfind(b"\n", 0, place) + 1
        return self._source[start : min(place, start + 200)]

    def _dedented(self, start: int, code: str) -> str:
        indent = re.sub(r"\S", " ", self._margin(start).decode(errors="ignore"))
        return textwrap.dedent(indent + code)

    def _docstring(self, one: Definition) -> tuple[str, int, int]:
        blank = _BEFORE_STATEMENT.match(self._source, one.body_start)
        start = blank.end() if blank else one.body_start
        first = self.root.descendant_for_byte_range(start, start + 1)
        while first and first.start_byte == start and first.type != "expression_statement":
            first = first.parent
        is_inside = first and first.start_byte == start and first.end_byte <= one.body_end
        return docstring_of(first if is_inside else None, one.body_end)

    def _above(self, one: Definition) -> list[Node]:
        """Its attributes, and the comments just above on lines of their own. In Java, a `/**`."""
        found: list[Node] = []
        place, kind = one.start, self._language.name
        while kind != "python" and (before := self._note_before(place, one.node or self.root)):
            text, line, place = text_of(before), self._line(place), before.start_byte
            if kind == "java":
                if text.startswith("/**"):
                    return [before]
                continue
            is_apart = self._line(place) + text.rstrip().count("\n") < line - 1
            margin = self._margin(place).strip()
            is_trailing = margin and not margin.endswith((b"{", b"*/"))
            is_of_module = kind == "rust" and text.startswith(("//!", "/*!"))
            if before.type not in ATTRIBUTES and (is_apart or is_trailing or is_of_module):
                break
            found.insert(0, before)
        return found

    def _note_before(self, place: int, near: Node) -> Node | None:
        """The comment or attribute that only space parts from `place`."""
        end = place
        while end and self._source[end - 1 : end].isspace():
            end -= 1
        while near.start_byte >= end and near.parent:  # Code in a macro has a tree of its own.
            near = near.parent
        node = near.descendant_for_byte_range(end - 1, end) if end else None
        while node and node.end_byte <= place:
            if node.type.endswith(("comment", *ATTRIBUTES)) and node.type != "doc_comment":
                return node
            node = node.parent
        return None


def docstring_of(first: Node | None, body_end: int) -> tuple[str, int, int]:
    """The text of a body's `first` statement if that is a string, and the bytes that it spans."""
    if first and first.type == "expression_statement" and first.children[0].type in _STRINGS:
        with (
            contextlib.suppress(SyntaxError, ValueError, TypeError),
            warnings.catch_warnings(action="ignore"),  # Of escapes such as `\d`.
        ):
            if isinstance(value := ast.literal_eval(text_of(first)), str):
                return value.encode(errors="replace").decode(), *first.byte_range
    return "", body_end, body_end
