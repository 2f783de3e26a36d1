"""String and character literals, with their markers and meaningless padding."""

import re
import unicodedata

_MARKERS = {" ": "▁", "\n": "STRNEWLINE", "\t": "TABSYMBOL"}
_MARKED = {marker: character for character, marker in _MARKERS.items()}
_MARKER = re.compile("|".join(_MARKED))
# The markers, and what `str.splitlines` takes for the end of a line.
_UNWRITABLE = re.compile(_MARKER.pattern + "|[\0\v\f\x1c-\x1e\x85\u2028\u2029]")
_PIECE = re.compile(r"""\\[\\'"nt]|.""", re.DOTALL)


def padded(literal: str) -> str:
    """A literal, from quote to quote, as AVATAR writes it.

    >>> print(padded('"Case #1: 2.5"'))
    " Case ▁ # 1 : ▁ 2.5"
    """
    if found := _UNWRITABLE.search(literal):
        raise ValueError(
            f"the one-line form cannot hold {found[0]!r} in a literal; write it with an escape"
        )
    quote = literal[:3] if literal[:3] in ('"""', "'''") else literal[0]
    pieces = [quote, *_PIECE.findall(literal[len(quote) : -len(quote)]), quote]
    # Symbols stand apart, and so does punctuation unless it is between digits. Taking the kinds
    # in pairs, first on the left and then on the right, gives the data's oddities, such as `% .6f`.
    kinds = "".join(_kind(piece) for piece in pieces)
    kinds = re.sub("([^N])P", r"\1 P ", kinds)
    kinds = re.sub("P([^N])", r" P \1", kinds).replace("S", " S ")
    written = (_MARKERS.get(piece, piece) for piece in pieces)
    text = " ".join("".join(next(written) for _ in word) for word in kinds.split())
    return text.replace("ENDCOM", "END COM")  # Whole, it would end a Python line.


def unpadded(text: str) -> str:
    return _MARKER.sub(lambda marker: _MARKED[marker[0]], text.replace(" ", ""))


def _kind(piece: str) -> str:
    """The first letter of its Unicode category: Number, Punctuation, Symbol or another."""
    return "S" if piece in _MARKERS or len(piece) > 1 else unicodedata.category(piece)[0]
