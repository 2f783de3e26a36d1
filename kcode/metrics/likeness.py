"""How much of one program's content another has, across Python and the C family.

Content is names, literals, operators and control words. Comments, imports, punctuation, types and
the words of a program's frame are left out, as junk can have any amount of those. Source is only
lexed, so it need not parse.
"""

import functools
import itertools
import re
from collections import Counter

_TOKEN = r"""
    (?P<skipped>{})
    |(?P<text>"{{3}}[\s\S]*?(?:"{{3}}|\Z)|'{{3}}[\s\S]*?(?:'{{3}}|\Z)
        |"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?)
    |(?P<name>[^\W\d]\w*)|\d[\w.]*|\+\+|--|&&|\|\||(?:\*\*|//|<<|>>|[-+*/%&|^!=<>])=?|\[(?!\s*\])
"""
_PYTHON = re.compile(_TOKEN.format(r"\#.*|\b(?:from\ [\w.\ ]+\ )?import\b[^;\n]*"), re.VERBOSE)
_SKIPPED = r"""(?://|\#).*|/\*[\s\S]*?(?:\*/|\Z)|\b(?:import|package)\b[\w\s.*]*
    |\bScanner\s+\w+\s*=|\b\w++\s*\.\s*next(?:Int|Long|Double|Line)\b"""
_OTHERS = re.compile(_TOKEN.format(_SKIPPED), re.VERBOSE)
_FRAME = """
    public private protected static final class void main args new throws exception ioexception
    system out in scanner input split map math range
    int long double float char boolean string integer str var let const auto std
    def function self this pass name
"""
_SPELLINGS = {
    **dict.fromkeys(_FRAME.split(), ()),
    **{"&&": ("and",), "||": ("or",), "!": ("not",), "//": ("/",), "//=": ("/=",)},
    **{"++": ("+=", "1"), "--": ("-=", "1"), "elif": ("else", "if"), "none": ("null",)},
    **{"println": ("print",), "printf": ("print",), "length": ("len",), "size": ("len",)},
}
_CONTROL = {
    "if",
    "else",
    "for",
    "while",
    "return",
    "break",
    "continue",
    "and",
    "or",
    "not",
    "print",
}


def content(source: str, language: str) -> list[str]:
    """
    >>> content("import java.util.*; int maxValue = n; // Why.\\nmaxValue++;;", "java")
    ['maxvalue', '=', 'n', 'maxvalue', '+=', '1']
    """
    words: list[str] = []
    for token in (_PYTHON if language == "python" else _OTHERS).finditer(source):
        if token["text"]:
            words.append('"' + token[0].strip("\"'"))
        elif not token["skipped"]:
            word = token[0].lower().replace("_", "") or "_"
            words += _SPELLINGS.get(word, (word,))
    return words


def likeness(source: str, language: str, model: str, model_language: str) -> float:
    """From 0 to 1: the share of `model`'s n-grams that `source` has, times the converse.

    So what is missing costs, and so does what is added.

    >>> likeness("y = x + 1", "python", "int y = x + 1;", "java")
    1.0
    """
    own, wanted = _grams(source, language), _grams(model, model_language)
    return (own & wanted).total() ** 2 / max(own.total() * wanted.total(), 1)


@functools.lru_cache(maxsize=256)
def _grams(source: str, language: str) -> Counter[tuple[str, ...]]:
    """Words, their pairs, and their triples with names blanked, which a renaming leaves alone."""
    words = content(source, language)
    shapes = ["" if word.isidentifier() and word not in _CONTROL else word for word in words]
    triples = zip(shapes, shapes[1:], shapes[2:], strict=False)
    return Counter([*zip(words), *itertools.pairwise(words), *triples])
