"""What is made of text that a grammar stumbles on: functions by their first lines, and windows."""

import bisect
import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from kcode.data.functions.definitions import Definition
from kcode.data.functions.languages import Language

WINDOW_LINES = 30

_LINE = re.compile(rb"^([ \t]*+)([^\n]+)", re.MULTILINE)
_GOES_ON = re.compile(rb"[)\]}>{]|where\b")  # At the margin of the block that it belongs to.
_ANY_MARGIN = re.compile(rb"//|#|\w+:$(?<!else:)(?<!try:)(?<!finally:)(?<!except:)")
_LONGEST_HEAD = 4000  # Bytes.
_LONG_STRING = re.compile(rb"""\w*(?:\"{3}|'{3}|`|#)""")


def block_end(source: bytes, start: int, root: Node | None = None) -> int:
    """Where the line at `start` ends, with those that are indented under it or that close it."""
    lines = _LINE.finditer(source, source.rfind(b"\n", 0, start) + 1)
    first = next(lines)
    end = first.end()
    for line in lines:
        is_under = len(line[1]) > len(first[1]) or (line[1] == first[1] and _GOES_ON.match(line[2]))
        if is_under or (root and _is_text(root, line.start(2), line.start() - 1)):
            end = line.end()
        elif not _ANY_MARGIN.match(line[2]):
            break
    return end


def recovered(
    source: bytes, root: Node, language: Language, found: Sequence[Definition]
) -> list[Definition]:
    """`found`, with indentation to end those that an error has cut, and the ones that it lacks."""
    by_line: dict[int, list[Definition]] = {}
    for one in found:
        by_line.setdefault(source.rfind(b"\n", 0, one.name_start) + 1, []).append(one)
    head = re.compile(language.head.encode(), re.VERBOSE)
    for line in _LINE.finditer(source):
        match = head.match(source, line.start(2), line.start(2) + _LONGEST_HEAD)
        if not match or _is_text(root, line.start(2), line.start(2)):
            continue
        group = next(name for name, text in match.groupdict().items() if text)
        name, at = match[group].decode(errors="ignore").strip("\"'"), match.start(group)
        known = by_line.setdefault(source.rfind(b"\n", 0, at) + 1, [])
        same = next((one for one in known if one.name_start == at), None)
        end = max(block_end(source, line.start(2), root), match.end())
        if not same:
            known.append(Definition(line.start(2), end, name, at, match.end(), end))
        elif _is_cut(source, same, end):
            body = min(same.body_start, end)
            known[known.index(same)] = same._replace(
                end=end, body_start=body, body_end=end, node=None
            )
    return [one for known in by_line.values() for one in known]


def _is_cut(source: bytes, one: Definition, end: int) -> bool:
    """Whether the tree ends it elsewhere than at `end`, for an error or by whole lines."""
    has_error = one.node is not None and one.node.has_error
    return one.end != end and (has_error or b"\n" in source[one.end : end])


def _is_text(root: Node, place: int, since: int) -> bool:
    """Whether a comment or a string holds `since` to `place`.

    A stray quote makes a string of all that follows, so only those meant for many lines count.
    """
    node = root.descendant_for_byte_range(since, place + 1)
    if not node or not ("string" in node.type or "comment" in node.type):
        return False
    while (outer := node.parent) and "string" in outer.type:
        node = outer
    is_sound = not (node.has_error or (outer and outer.is_error))
    return "comment" in node.type or (is_sound and bool(_LONG_STRING.match(node.text or b"")))


def doubtful_spans(root: Node, found: Sequence[Definition]) -> Iterator[tuple[int, int]]:
    """The top-level statements that have an error outside every function.

    Each begins where the function before it ends, which a stray brace may have cut short.
    """
    spans = _merged([(one.start, one.end) for one in found])
    for statement in [root] if root.is_error else root.children:
        pending = [statement]
        while pending:
            node = pending.pop()
            place = bisect.bisect(spans, node.start_byte, key=lambda span: span[0])
            if not node.has_error or (place and node.end_byte <= spans[place - 1][1]):
                continue
            if node.is_error or not node.children:
                start = min(statement.start_byte, spans[place - 1][1] if place else node.start_byte)
                yield start, statement.end_byte
                break
            pending += node.children


def windows(
    source: bytes, doubts: Sequence[tuple[int, int]], taken: Sequence[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """The lines of `doubts`, less what is `taken`, in runs that have a word."""
    lines = [
        (source.rfind(b"\n", 0, start) + 1, source.find(b"\n", end - 1) % (len(source) + 1))
        for start, end in doubts
    ]
    holes = _merged(taken)
    run = re.compile(rb"\S[^\n]*(?:\n[^\n]*){0,%d}" % (WINDOW_LINES - 1))
    for start, end in _merged(lines):
        place = bisect.bisect(holes, start, key=lambda hole: hole[1])
        while start < end:
            stop, resumed = holes[place] if place < len(holes) else (end, end)
            for match in run.finditer(source, start, max(start, min(stop, end))):
                if re.search(rb"[A-Za-z\x80-\xff]{2}", match[0]):
                    yield match.span()
            start, place = resumed, place + 1


def _merged(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
