"""Reads the values that Java, JavaScript and C++ write as literals, and those that programs return.

Both become the same plain data, so that `==` compares them: a sequence is a tuple, a set is a
frozenset, a map is a `Map`, and numbers compare by value.
"""

import dataclasses
import enum
import json
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

_STRING = {"javascript": r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'"""}
_DOUBLE_QUOTED = r'"(?:\\.|[^"\\\n])*+"'
_NUMBER = r"-?(?:0|[1-9]\d*)(?:(\.\d*)?([eE][-+]?\d+)?|[lL]{1,2})(?![\w.'])"
_ESCAPE = re.compile(r"\\(?:x([0-7][\da-fA-F])(?![\da-fA-F])|u([\da-fA-F]{4})|(.))")
_ESCAPED = dict(zip("ntrbfv", "\n\t\r\b\f\v", strict=True))
_CPP_SCALAR = r"(?:std::)?string\b|(?:long long|long|int|double|bool)\b"
_CPP_CONTAINER = r"(?:std::)?(?:unordered_)?(vector|list|deque|pair|tuple|set|map)\s*<"


class Truth(enum.Enum):
    """A boolean that, as in Java and JavaScript, equals no number."""

    false = False
    true = True


@dataclasses.dataclass(frozen=True)
class Map:
    """Its keys and values, in no order."""

    items: frozenset[tuple[Hashable, Hashable]]


class _Type(NamedTuple):
    container: str
    arguments: tuple["_Type", ...] = ()


def returned(text: str, language: str) -> Hashable:
    """The value that a harness wrote as JSON. What is not plain data equals nothing.

    >>> returned('[1, {"set": ["a"]}]', "java")
    (1, frozenset({'a'}))
    """

    def plain(value: Any) -> Hashable:
        match value:
            case bool() if language != "cpp":
                return Truth(value)
            case list():
                return tuple(map(plain, value))
            case {"set": list(members)}:
                return frozenset(map(plain, members))
            case {"map": list(items)}:
                return Map(frozenset((plain(key), plain(each)) for key, each in items))
        return object() if isinstance(value, dict) else value

    try:
        return plain(json.loads(text, parse_int=float if language == "javascript" else int))
    except (ValueError, TypeError, RecursionError):
        return object()


class Reader:
    """Moves through a text. Whatever it does not find there raises `ValueError`.

    >>> Reader('Arrays.asList(1, "a", null)', "java").value()
    (1, 'a', None)
    """

    def __init__(self, text: str, language: str) -> None:
        self.text, self.at, self._language = text, 0, language

    def take(self, pattern: str) -> re.Match[str] | None:
        """Moves past `pattern` if it comes next, after any white space."""
        if found := re.compile(rf"\s*+(?:{pattern})").match(self.text, self.at):
            self.at = found.end()
        return found

    def need(self, pattern: str) -> re.Match[str]:
        """As `take`, for what must come next."""
        if not (found := self.take(pattern)):
            raise ValueError(f"no literal at character {self.at}")
        return found

    def several(self, close: str, read: Callable[[], Any]) -> tuple[Any, ...]:
        """What `read` finds between commas, up to `close`."""
        items = []
        while not self.take(re.escape(close)):
            items.append(read())
            self.need(rf",|(?={re.escape(close)})")
        return tuple(items)

    def value(self) -> Hashable:
        """The next literal."""
        if found := self.take(_NUMBER):
            if self._language == "javascript" or found[1] or found[2]:
                return float(found[0])
            return int(found[0].rstrip("lL"))
        if found := self.take(_STRING.get(self._language, _DOUBLE_QUOTED)):
            text = _ESCAPE.sub(_unescaped, found[0].lstrip()[1:-1])
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
            return text.partition("\0")[0] if self._language == "cpp" else text
        if found := self.take(r"(true|false)\b"):
            return Truth[found[1]].value if self._language == "cpp" else Truth[found[1]]
        if self._language == "cpp":
            return self._cpp()
        if self.take(r"null\b"):
            return None
        return self._java() if self._language == "java" else self._javascript()

    def _java(self) -> Hashable:
        if found := self.take(r"(?:Arrays\.asList|List\.of|(Set)\.of)\("):
            return (frozenset if found[1] else tuple)(self.several(")", self.value))
        if self.take(r"new (?:int|long|String)\[\]\s*\{"):
            return self.several("}", self.value)
        if found := self.take(r'new BigInteger\("(-?\d+)"\)'):
            return int(found[1])
        is_map = self.need(r"new Hash(?:(Map)|Set)\(\)\s*\{\{")[1]
        calls = []
        while not self.take(r"\}\}"):
            self.need(r"put\(" if is_map else r"add\(")
            calls.append(self.several(")", self.value))
            self.need(";")
        return _map(calls) if is_map else frozenset(member for (member,) in calls)

    def _javascript(self) -> Hashable:
        if self.take(r"\["):
            return self.several("]", self.value)
        if self.take(r"new Set\(\["):
            members = self.several("]", self.value)
            self.need(r"\)")
            return frozenset(members)
        self.need(r"\{")
        return _map(self.several("}", self._property))

    def _property(self) -> tuple[str, Hashable]:
        name = self.take(r"([A-Za-z_$][\w$]*|0|[1-9]\d{0,14})(?=\s*:)")
        if not isinstance(key := name[1] if name else self.value(), str):
            raise ValueError("a key that is neither a name nor a string")
        self.need(":")
        return key, self.value()

    def _cpp(self) -> Hashable:
        if self.take(r"\(long long\)(?=\s*-?\d+\b(?!\.))"):
            return self.value()
        if self.take(r'(?:std::)?string\((?=\s*")'):
            text = self.value()
            self.need(r"\)")
            return text
        return self._braces(self._cpp_type())

    def _cpp_type(self) -> _Type:
        if self.take(_CPP_SCALAR):
            return _Type("")
        return _Type(self.need(_CPP_CONTAINER)[1], self.several(">", self._cpp_type))

    def _braces(self, kind: _Type) -> Hashable:
        """What a list in braces means depends on the type that it makes."""
        if not kind.container or not kind.arguments:
            raise ValueError("braces around a single value")
        members = iter(kind.arguments)

        def member() -> Hashable:
            inner = _Type("pair", kind.arguments) if kind.container == "map" else kind.arguments[0]
            inner = next(members, inner) if kind.container in ("pair", "tuple") else inner
            return self._braces(inner) if self.take(r"(?=\{)") else self.value()

        self.need(r"\{")
        items = self.several("}", member)
        if kind.container == "map":
            return _map(items[::-1])  # The first of equal keys stays.
        return frozenset(items) if kind.container == "set" else items


def _map(pairs: Any) -> Map:
    return Map(frozenset(dict(pairs).items()))


def _unescaped(escape: re.Match[str]) -> str:
    if digits := escape[1] or escape[2]:
        return chr(int(digits, 16))
    if escape[3].isalnum() and escape[3] not in _ESCAPED:
        raise ValueError(f"the escape {escape[0]} differs between languages")
    return _ESCAPED.get(escape[3], escape[3])
