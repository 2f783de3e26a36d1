"""Masks the keys, tokens and passwords in source code, by Kingfisher's rules and `keys.yml`.

Kingfisher only scans here. Its `Validator`, which would try a key at its provider, is never made.
"""

import functools
import hashlib
import importlib.metadata
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from kcode.config.settings import MASK

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

_VERSION = 1  # Of this file's way of masking.
_OWN_RULES = Path(__file__).with_name("keys.yml")

# Kingfisher's rule takes all that lies between two markers. That is code in a program that parses
# keys, and the quotes and operators in a key that is joined from many strings.
_WHOLE_BLOCK_RULE = "betterleaks.private-key"
_MARKER = rb"-----(?:BEGIN|END)[ A-Z0-9]{0,40}PRIVATE KEY(?: BLOCK)?-----"
_GAP, _BASE64 = rb"(?:(?!-----).){0,200}?", rb"[A-Za-z0-9+/]"
_BLOCK = re.compile(
    rb"(?=-----BEGIN)%s(?:%s%s{32,}+)++(?:%s(?=-----END)%s)?"
    % (_MARKER, _GAP, _BASE64, _GAP, _MARKER),
    re.DOTALL,
)
# An escape, or else a marker, a full line, or a short one that runs to its string's or line's end.
_BLOCK_PART = re.compile(
    rb"""\\+[nr]|(%s|%s{32,}=*|(?!\+ )%s{2,}+=*(?= *(?:["'`\\\r\n]|-----))(?<!\b[rbu][rb8]))"""
    % (_MARKER, _BASE64, _BASE64)
)
# A rule's helper finds the other half of a key. Some halves are hosts and names, and stay.
_SECRET_HELPER = re.compile("secret|token|password|key")


def masked(text: str) -> tuple[str, list[int]]:
    """The text with `MASK` for each key, and the line of each, from 1. No line is added or lost."""
    content = text.encode(errors="surrogatepass")
    pieces, lines, line, done = list[bytes](), list[int](), 1, 0
    for start, end, mask in sorted(_keys(content), key=lambda key: (key[0], -key[1])):
        if start >= done:
            pieces += [content[done:start], mask]
            lines.append(line := line + pieces[-2].count(b"\n"))
        elif end > done:  # Two rules overlap.
            pieces.append(mask := b"\n" * content.count(b"\n", done, end))
        else:
            continue
        line, done = line + mask.count(b"\n"), end
    if not lines:
        return text, []
    return b"".join([*pieces, content[done:]]).decode(errors="replace"), lines


def rules_version() -> str:
    """Changes whenever the same text may be masked in another way."""
    own = hashlib.sha256(_OWN_RULES.read_bytes()).hexdigest()[:16]
    return f"{_VERSION} {own} {importlib.metadata.version('kingfisher-secret-scanner')}"


def _keys(content: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each one's first byte, the byte after it, and what takes its place."""
    mask = MASK.encode()
    for block in _BLOCK.finditer(content) if b"PRIVATE KEY" in content else ():
        yield *block.span(), _BLOCK_PART.sub(lambda part: mask if part[1] else part[0], block[0])
    # Given NULs, Kingfisher may take the text for UTF-16, and count its offsets in that.
    found = _scanner().scan(content.replace(b"\0", b" "))
    found = [finding for finding in found if finding.rule_id != _WHOLE_BLOCK_RULE]
    for finding in found if any(finding.visible for finding in found) else ():
        if finding.visible or _SECRET_HELPER.search(finding.rule_id):
            start, end = finding.location["start_offset"], finding.location["end_offset"]
            yield start, end, mask + b"\n" * content.count(b"\n", start, end)


@functools.cache
def _scanner() -> "Scanner":
    """Compiling the rules takes seconds, once: Kingfisher keeps them in the user's cache folder."""
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules([_OWN_RULES]), base64=False)
