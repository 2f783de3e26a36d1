"""The words of names, bodies, doc comments and queries."""

import keyword
import re
import sys

from kcode.data.functions.function import Words

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_QUERY_WORD = re.compile(r"\w+(?:[-.]\w+)*|'\w+|[^\w\s]")
_QUESTION = re.compile(r"how to |how do i |how can i |\?")
_COMMENT_MARKS = re.compile(r"\*+/\s*$|^[ \t]*(?:/\*+!?|\*+(?!/)|//[/!]*)", re.MULTILINE)
# Doxygen's mark of a summary, and what is addressed to a compiler or a linter.
_NOT_PROSE = re.compile(
    r"[@\\]brief\b|^[ \t]*(?:go:\w|eslint-|@ts-|prettier-ignore|(?i:nolint)).*", re.MULTILINE
)
# Where the summary is over, in the styles of doctest, Doxygen, Google and NumPy.
_SECTION = re.compile(
    r"^[ \t]*(?:>>>|\\param|\\return|(?:Args|Arguments|Parameters):"
    r"|(?:Parameters|Returns|Yields|Raises|Examples?)(?::|\n[ \t]*---+)[ \t]*$)",
    re.MULTILINE,
)
_RULE = re.compile(r"^[ \t]*[-=*~#_]{3,}[ \t]*$", re.MULTILINE)
_INLINE_TAG = re.compile(r"(?:\{@\w+\s*)+#?([^{}]*)\}*")
_PARAGRAPH = re.compile(r"<p>", re.IGNORECASE)
_HTML = re.compile(r"</?(?:a|b|br|code|em|i|li|p|pre|strong|tt|ul)\b[^>]*>", re.IGNORECASE)
_SENTENCE_END = re.compile(
    r"(?<!\be\.g)(?<!\bi\.e)[.!?](?:\s|$)|[。！？]|\n\s*\n|(?:^|\n)\s*[@:]\w"
)

_STOP_WORDS = "a an and are as at be by for from in is it of on or that the this to was with"
_JAVA_KEYWORDS = """
    abstract assert boolean break byte case catch char class const continue default do double else
    enum extends false final finally float for goto if implements import instanceof int interface
    long native new null package private protected public return short static strictfp super switch
    synchronized this throw throws transient true try void volatile while
"""
_IN_JAVA = frozenset(f"{_STOP_WORDS} {_JAVA_KEYWORDS}".split())
_IN_PYTHON = frozenset([*_STOP_WORDS.split(), *map(str.lower, keyword.kwlist), "self"])


def split_words(text: str) -> list[str]:
    """Lower-case words, parted at camel case, underscores and digits too.

    >>> split_words("singleNumberWithMap parse_HTTPHeader2")
    ['single', 'number', 'with', 'map', 'parse', 'http', 'header', '2']
    """
    # Interned, or each use of a word in a data set would take some 60 bytes of its own.
    return [sys.intern(word.lower()) for word in _WORD.findall(text)]


def body_tokens(body: str, language: str) -> tuple[str, ...]:
    """Each word once, less numbers, stop words and Python's keywords or else Java's."""
    dropped = _IN_PYTHON if language == "python" else _IN_JAVA
    return tuple(w for w in dict.fromkeys(split_words(body)) if w not in dropped and w.isalpha())


def query_words(text: str) -> list[str]:
    """The words of a description or a query, as the joint embedder reads them.

    >>> query_words("How do I read a file, line-by-line?")
    ['read', 'a', 'file', ',', 'line-by-line']
    """
    if isinstance(text, Words):
        return text.split()
    return _QUERY_WORD.findall(_QUESTION.sub("", text.lower()))


def first_sentence(documentation: str) -> str:
    """Of a docstring or a doc comment, without its marks, tags or full stop.

    >>> first_sentence("/** Copies a {@link List}, e.g. <b>this</b> one. It is new. */")
    'Copies a List, e.g. this one'
    """
    text = documentation.strip()
    if text.startswith(("/*", "//")):
        text = _COMMENT_MARKS.sub("", text)
    text = _RULE.sub("", _NOT_PROSE.sub("", _SECTION.split(text, maxsplit=1)[0]))
    text = _HTML.sub("", _PARAGRAPH.sub("\n\n", _INLINE_TAG.sub(r"\1", text))).strip()
    return " ".join(_SENTENCE_END.split(text, maxsplit=1)[0].split())
