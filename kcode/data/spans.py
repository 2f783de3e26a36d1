"""Draws the span of a text that a model is to fill in: lines, a syntax node, or any characters."""

import bisect
import itertools
import re
from collections.abc import Callable

from tree_sitter import Parser

from kcode.data.dice import Dice
from kcode.data.functions.languages import Language, grammar

Span = tuple[int, int]

LINE = re.compile(r"^[ \t]*(\S(?:.*\S)?)", re.MULTILINE)  # Group 1 is the line without its spaces.
_NAME = re.compile(r"[^\W\d_]\w{2,}")  # Without leading underscores, so `_size` echoes `size`.
_MOST_LINES = 6
_FULL_WEIGHT = 80  # A shorter node is drawn less often, or most would be names.


def draw_span(
    dice: Dice, text: str, language: Language | None, around: Callable[[], tuple[str, str]]
) -> Span:
    """Half are echoed lines, where `text` has one. Of the others, half are lines, a quarter are
    nodes where there is a `language`, and the rest are random.

    `around` gives what stands before and after `text` in its file, for the parser.
    """
    if dice.chance(0.5) and (echoed := echoed_span(dice, text)):
        return echoed
    kind, span = dice.pick(["lines", "lines", "node", "characters"]), None
    if kind == "node" and language:
        span = node_span(dice, text, language, *around())
    if kind != "characters":
        span = span or line_span(dice, text)
    first, second = (dice.pick(range(len(text) + 1)) for _ in range(2))
    return span or (min(first, second), max(first, second))


def echoed_span(dice: Dice, text: str) -> Span | None:
    """A line with a name that is new in `text`, and that one of the next two lines repeats.

    The suffix then often tells what the prefix cannot. Other spans so seldom need it that a short
    run does not learn to read it. The line has two before it, and late ones are likelier.
    """
    lines, seen, found = list(LINE.finditer(text)), set[str](), []
    names = [set(_NAME.findall(line[1])) for line in lines]
    for place, line in enumerate(lines):
        if place > 1 and (names[place] - seen) & set().union(*names[place + 1 : place + 3]):
            found.append((line.start(1), line.end()))
        seen |= names[place]
    return max(dice.pick(found) for _ in range(2)) if found else None


def line_span(dice: Dice, text: str) -> Span | None:
    """From where a cursor may stand to the end of that line or a later one. Late ones are likelier.

    So the prefix is mostly longer than the suffix, as it is in a prompt.
    """
    if not (lines := list(LINE.finditer(text))):
        return None
    place = max(dice.pick(range(len(lines))) for _ in range(2))
    count = 1 if dice.chance(0.6) else dice.pick(range(2, _MOST_LINES + 1))
    first, last = lines[place], lines[place : place + count][-1]
    if dice.chance(0.6):
        return first.start(1), last.end()
    if dice.chance(0.5):
        return dice.pick(range(first.start(1), first.end() + 1)), last.end()
    return first.start(), last.end() + (text.startswith("\n", last.end()) and dice.chance(0.5))


def node_span(dice: Dice, text: str, language: Language, before: str, after: str) -> Span | None:
    """A named node of the syntax tree that takes up to half of `text`."""
    own, begin = text.encode(), len(before.encode())
    root = Parser(grammar(language)).parse(before.encode() + own + after.encode()).root_node
    spans, waiting = [], [root]
    while waiting:
        node = waiting.pop()
        start, stop = node.start_byte - begin, node.end_byte - begin
        if start < len(own) and stop > 0:
            waiting += node.named_children
            if 0 <= start < stop <= min(len(own), start + len(own) // 2) and not node.has_error:
                spans.append((start, stop))
    if not (spans := sorted(set(spans))):
        return None
    ends = list(itertools.accumulate(min(stop - start, _FULL_WEIGHT) for start, stop in spans))
    start, stop = spans[bisect.bisect(ends, dice.pick(range(ends[-1])))]
    return len(own[:start].decode(errors="ignore")), len(own[:stop].decode(errors="ignore"))
