"""What a model wrote, and the program in its reply. It is found by reading, never by running."""

import itertools
import re
import textwrap
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Self

from kcode.execution.languages import LANGUAGES
from kcode.judging.assembly import assembled
from kcode.judging.outlines import braces, python
from kcode.judging.outlines.statement import Statement
from kcode.judging.replies import Block, blocks, without_reasoning

_INPUT = {"input", "open", "cin", "scanf", "getline", "System.in", "readline", "readFileSync"}
_DEFINITION = re.compile(r"^(?:@.*\n){0,9}(?:async def|def|class) (\w+)", re.MULTILINE)
_RESULT = re.compile(r"^[ \t]*+(?:return|yield)\b", re.MULTILINE)
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


class Completion(str):
    """What a model wrote. `ended` is false if it was cut off at the length limit."""

    ended: bool

    def __new__(cls, text: str, ended: bool = True) -> Self:
        self = super().__new__(cls, text)
        self.ended = ended
        return self

    @property
    def can_succeed(self) -> bool:
        """An empty program compiles, and so may the first half of one. Neither is a success."""
        return self.ended and bool(self.strip())


class _Piece(NamedTuple):
    """Some code of a reply.

    Attributes:
        statements: there are none if it does not parse.
        is_whole: whether it is all of a fenced block.
        defines: whether it defines, or begins to, something that the tests call.
        is_foreign: whether its fence names another language.
    """

    code: str
    statements: Sequence[Statement]
    block: Block
    is_whole: bool
    defines: bool
    is_foreign: bool


def fenced(code: str, language: str = "python") -> str:
    """A reply from which `extract_code` gets `code` back."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{LANGUAGES[language].fences[0]}\n{code.rstrip()}\n{fence}"


def extract_code(
    reply: str,
    ended: bool = True,
    *,
    language: str = "python",
    names: Collection[str] = (),
    opening: str = "",
    is_script: bool = False,
) -> Completion:
    r"""The program in a reply, in linear time. Text that is a program, or has none, is left alone.

    It is the last code outside the reasoning that defines one of `names`, with what it needs from
    other blocks and without its usage examples. A block that was closed has ended, though the talk
    after it may have been cut off.

    Args:
        names: what the tests call.
        opening: the Python that ends the prompt. A body continues it, and a whole function gets the
            imports and helpers that it has.
        is_script: whether the program is run on an input, and not called.

    >>> extract_code("Use\n```py\ndef f(): 1\nprint(f())\n```\nas", ended=False, names=["f"])
    'def f(): 1\n'
    """
    reply = reply.removeprefix("\ufeff")  # A file's byte order mark.
    names, opening = frozenset(names), opening if language == "python" else ""
    if (program := _left_alone(reply, language, names, opening)) is not None:
        return Completion(program, ended)
    parts = blocks(without_reasoning(reply, ended))
    pieces = [piece for block in parts for piece in _pieces(block, language, names)]
    answer = _chosen(pieces, names, is_script)
    if opening and (answer is None or not pieces[answer].defines):
        answer = max(_bodies(pieces), default=answer)
        if answer is not None:
            pieces[answer] = _continuing(opening, pieces[answer])
    if answer is None:
        return Completion(opening + reply, ended)
    piece = pieces[answer]
    code = piece.code
    if piece.statements:
        outlines = [one.statements for one in pieces]
        code = assembled(outlines, answer, frozenset() if is_script else names, language)
    code = _after_head(opening, code, names) if piece.defines else code
    return Completion(code, ended or piece.block.is_closed)


def _left_alone(text: str, language: str, names: frozenset[str], opening: str) -> str | None:
    """The program, if the text is all code. Code with a syntax error is not mended."""
    if language != "python":
        return text if braces.is_program(text) else None
    module = python.tree(text)
    if module and (not opening or any(getattr(n, "name", "") in names for n in module.body)):
        return _after_head(opening, text, names)
    is_code = "```" not in text and next(python.runs(text), "").strip() == text.strip()
    if opening and python.tree(opening + text):
        return opening + text
    if is_code and without_reasoning(text) == text:
        is_whole = not names.isdisjoint(python.DECLARED.findall(text))
        return _after_head(opening, text, names) if is_whole else opening + text
    return None


def _pieces(block: Block, language: str, names: frozenset[str]) -> Iterator[_Piece]:
    """A fenced block, and where that does not parse, the code between its lines of prose."""
    reader = python if language == "python" else braces
    is_foreign = block.label not in ("", *LANGUAGES[language].fences)

    def piece(text: str, is_whole: bool) -> _Piece:
        statements = reader.outline(code := _dedented(text)) or ()
        defined = {name for one in statements if one.is_definition for name in one.binds}
        defined = defined if statements else set(reader.DECLARED.findall(code))
        return _Piece(code, statements, block, is_whole, not names.isdisjoint(defined), is_foreign)

    found = [piece(block.text, True)] if block.is_fenced else []
    if not (found and found[0].statements):
        found += [piece(run, False) for run in reader.runs(block.text)]
    return (one for one in found if not is_foreign or (one.defines and one.statements))


def _dedented(code: str) -> str:
    """Without the first line's margin, which lines inside a string may lack."""
    first = next(filter(str.strip, lines := code.split("\n")), "")
    margin = first[: len(first) - len(first.lstrip())]
    return "\n".join(line.removeprefix(margin) for line in lines)


def _chosen(pieces: Sequence[_Piece], names: frozenset[str], is_script: bool) -> int | None:
    """The place of the answer. Of two that are as likely to be it, the later is a correction."""
    ranks, readers = [], set(_INPUT)
    for place, piece in enumerate(pieces):
        if is_script:
            reads = [not readers.isdisjoint(s.reads) or "stdin" in s.text for s in piece.statements]
            for one in itertools.compress(piece.statements, reads):
                readers |= one.binds if one.is_definition else set()
            is_likely = any(map(_acts, piece.statements))
            fits = is_likely and any(reads)
        else:
            # What explains an answer may quote its first line, or a stub of it.
            full = [one.binds for one in piece.statements if one.kind in ("function", "class")]
            fits = any(not names.isdisjoint(binds) for binds in full)
            is_likely = any(not min(binds).lower().startswith("test") for binds in full)
            is_likely |= bool(_RESULT.search(piece.code))
        if piece.defines or piece.is_whole or is_likely:
            # Talk may quote a draft, and a block without a language often holds an output.
            is_labelled = bool(piece.block.label) and not (fits or is_likely)
            form = not piece.is_foreign, piece.block.is_fenced, is_labelled
            is_sound = bool(piece.statements) and is_likely
            ranks.append((fits, piece.defines, is_likely, form, is_sound, place))
    return max(ranks)[-1] if ranks else None


def _acts(statement: Statement) -> bool:
    """Whether it makes a script do something, and is not a sample of its input or output."""
    return "main" in statement.binds or (statement.kind == "other" and "(" in statement.text)


def _bodies(pieces: Sequence[_Piece]) -> list[int]:
    """The places of the pieces that give a result outside any function."""
    return [
        place
        for place, piece in enumerate(pieces)
        if any(one.kind == "other" and _RESULT.search(one.text) for one in piece.statements)
    ]


def _continuing(opening: str, body: _Piece) -> _Piece:
    start = f"{opening.rstrip()}\n"
    last = start.splitlines()[-1]
    margin = last[: len(last) - len(last.lstrip())] + "    " * last.endswith(":")
    code = start + textwrap.indent(body.code, margin)
    return body._replace(code=code, statements=python.outline(code) or ())


def _after_head(opening: str, code: str, names: frozenset[str]) -> str:
    """A whole function after what the opening has before its own, unless it repeats that."""
    found = [*_DEFINITION.finditer(opening)]
    own = [one for one in found if one[1] in names] or found
    head = opening[: own[-1].start()] if own else opening
    if head.strip() in code:
        return code
    return "".join(_FUTURE.findall(code)) + head + _FUTURE.sub("", code)
