"""The functions of C and C++, by the shape of their heads, as macros defeat any grammar."""

import itertools
import re
from collections.abc import Iterator

from kcode.data.functions.c_tokens import BRANCH, Token, nested_tokens
from kcode.data.functions.definitions import Definition
from kcode.data.functions.recovery import block_end


def _words(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


_SCOPES = _words("class struct union enum namespace")
_STATEMENTS = _words("if else for while do switch case catch return co_return new throw goto")
_QUALIFIERS = _words("const volatile noexcept override final mutable try & )")
_NOT_NAMES = _STATEMENTS | _QUALIFIERS | _SCOPES
_NOT_NAMES |= _words(
    """__attribute__ __attribute __declspec __pragma _Pragma alignas _Alignas _Atomic asm __asm
    __asm__ decltype typeof __typeof __typeof__ sizeof alignof requires explicit static_assert void
    int char long short unsigned signed float double bool auto static inline template constexpr"""
)
_ACCESS = _words("public protected private signals slots Q_SIGNALS Q_SLOTS")
_IN_EXPRESSION = _words("= , ? + - / | ! . -> == != <<")
_MACRO = re.compile(rb"[A-Z_][A-Z_\d]+")
_PARAGRAPH = re.compile(rb"\n\s*\n|\n\s*/[/*]")
_LONGEST_HEAD = 400  # In tokens. A table of macros before a function may be any length.


def c_definitions(source: bytes, is_cpp: bool) -> tuple[list[Definition], list[tuple[int, int]]]:
    """The functions, and the spans that may hide others."""
    top, doubts = nested_tokens(source, is_cpp)
    found: list[Definition] = []
    pending = [(top, False)]  # Each group's tokens, and whether they are statements or values.
    while pending:
        tokens, is_code = pending.pop()
        head: list[Token] = []
        old_style: list[Token] = []
        for token, after in itertools.zip_longest(tokens, tokens[1:]):
            text = token.text
            if text == b";":
                found += _bound_lambda(source, head, token, is_code)
                old_style = old_style if is_code else _old_style(head) or old_style
                head = []
            elif text == b":" and head and head[-1].text in _ACCESS:
                head = []
            elif text != b"{":
                if token.inside:
                    pending.append((token.inside, is_code or _is_value(head, token)))
                head += [token] * (text != BRANCH)
            elif after and after.text in (b",", b"{", b">", b".") and head:
                pending.append((token.inside or [], True))  # As in `A() : b{1}, c{2} {}`.
                head.append(token)
            else:
                grouped = _with_angles_grouped(head[-_LONGEST_HEAD:] or old_style)
                one = _function(source, grouped, token, is_code)
                words = {word.text for word in grouped}
                is_scope = not one and b"=" not in words and bool(words & {*_SCOPES, b"extern"})
                is_value = not one and after is not None and after.text == b";"
                if one:
                    found.append(one)
                    doubts += [(one.end, token.end)] * (one.end < token.end)  # It is never closed.
                elif not (is_code or is_scope or is_value):
                    doubts.append((head[0].start if head else token.start, token.end))
                is_inner_code = is_code or bool(one) or b"=" in words
                pending.append((token.inside or [], is_inner_code and not is_scope))
                head, old_style = [*head, token] if is_value else [], []
    return found, doubts


def _is_value(head: list[Token], group: Token) -> bool:
    return group.text != BRANCH and any(token.text == b"=" for token in head[-8:])


def _old_style(statement: list[Token]) -> list[Token]:
    """The `int f(a, b)` of `int f(a, b) int a`, which more declarations and a body may follow."""
    for place in range(len(statement) - 3, 0, -1):
        name, group, kind = statement[place - 1 : place + 2]
        if name.is_word and group.text == b"(" and kind.is_word and _is_list_of_words(group):
            return statement[: place + 1]
    return []


def _is_list_of_words(group: Token) -> bool:
    inside = group.inside or []
    return len(inside) % 2 == 1 and all(comma.text == b"," for comma in inside[1::2])


def _function(source: bytes, head: list[Token], body: Token, is_code: bool) -> Definition | None:
    if not head or head[0].text in _STATEMENTS:
        return None
    names = list(_names(head))
    plain = [one for one in names if not _is_macro(head, *one)]
    typed = [one for one in names if _follows_type(source, head, one[0])]
    near = [one for one in plain if not _is_apart(source, head[one[1] : names[-1][0] + 1])]
    if not (choices := [one for one in plain if one in typed] or near or typed or names):
        return None
    first, last = choices[-1]
    before, after = ({token.text for token in part} for part in (head[:first], head[last + 1 :]))
    rest = itertools.takewhile(lambda t: t.text not in (b":", b"->", b"requires"), head[last + 1 :])
    previous = head[first - 1].text if first else b""
    if (
        previous in _IN_EXPRESSION
        or (previous in _SCOPES and (first, last) not in plain)
        or (b":" in before and before & _SCOPES)
        or (is_code and (before & {*_STATEMENTS, b"=", b"(", b":"} or not previous))
        or b"namespace" in after
        or {token.text for token in rest} & {*_SCOPES, b"=", b",", b"extern"}
    ):
        return None
    start, name_start, name_end = head[0].start, head[first].start, head[last - 1].end
    for one, following in itertools.pairwise(head[: first + 1]):
        is_macro = one.text == b"(" or _MACRO.fullmatch(one.text)
        if is_macro and _is_apart(source, [one, following]):
            start = following.start  # What came before needs no semicolon.
    if head[first].text == b"(":
        name_start, name_end = _innermost_name(head[first])
    elif (first, last) not in plain + typed and _is_list_of_words(head[last]):
        name_end = head[last].end  # As in `TEST(Suite, Case)`.
    name = " ".join(source[name_start:name_end].decode(errors="ignore").split())
    own = next((t.start for t in reversed(head[first:last]) if t.is_word), name_start)
    own = next((t.start for t in head[first:last] if t.text == b"operator"), own)
    end = body.end if body.is_closed else block_end(source, name_start)
    return Definition(start, end, name, max(own, name_start), body.start, end)


def _with_angles_grouped(head: list[Token]) -> list[Token]:
    grouped: list[Token] = []
    opened: list[int] = []
    for token in head:
        previous = grouped[-1] if grouped else token
        if token.text == b">" and opened:
            place = opened.pop()
            grouped[place:] = [Token(b"<>", grouped[place].start, token.end)]
            continue
        if token.text == b"<" and previous.is_word and previous.text != b"operator":
            opened.append(len(grouped))
        grouped.append(token)
    return grouped


def _names(head: list[Token]) -> Iterator[tuple[int, int]]:
    """Where each name starts that has parameters, and where those are, up to any initializers."""
    operator, is_past_one = None, False
    for place, token in enumerate(head):
        if token.text in (b":", b"->", b"requires") and is_past_one and operator is None:
            return
        if token.text == b"operator":
            operator = place
        if token.text != b"(" or not place or operator == place - 1:
            continue
        first = place - 1 - (head[place - 1].text == b"<>" and place > 1)
        if operator is not None:
            first, operator = operator, None
        elif head[first].text == b"(" and _innermost_name(head[first])[1]:
            is_made = first and _MACRO.fullmatch(head[first - 1].text)  # As in `NAME(f)(int a)`.
            first -= bool(is_made and (head[first].inside or [token])[0].is_word)
        elif not head[first].is_word or head[first].text in _NOT_NAMES:
            continue
        first -= first > 0 and head[first - 1].text == b"~"
        while first > 1 and head[first - 1].text == b"::":
            scope = first - 2 - (head[first - 2].text == b"<>")
            if scope < 0 or not head[scope].is_word or head[scope].text in _NOT_NAMES:
                break
            first = scope
        is_past_one |= not any(one.text == b"template" for one in head[place + 1 :])
        yield first, place


def _innermost_name(group: Token) -> tuple[int, int]:
    """The span of `f` in `(f)` or `(*f(int a))`, or zeros."""
    inside = group.inside or []
    while nested := [one for one in inside[:2] if one.text == b"(" and not inside[0].is_word]:
        inside = nested[0].inside or []
    words = list(itertools.takewhile(lambda one: one.text != b"(", inside))
    words = list(itertools.dropwhile(lambda one: one.text in (b"*", b"&", b"const"), words))
    return (words[0].start, words[-1].end) if words and words[0].is_word else (0, 0)


def _is_macro(head: list[Token], first: int, last: int) -> bool:
    """By its capitals, or as the `__acquires` of `f() __acquires(lock)`."""
    text = head[first].text
    is_trailing = first and text.startswith(b"__") and head[first - 1].text in (b"(", b"const")
    is_called = last + 1 < len(head) and head[last + 1].text == b"("
    return is_called or (last == first + 1 and bool(is_trailing or _MACRO.fullmatch(text)))


def _follows_type(source: bytes, head: list[Token], first: int) -> bool:
    if not first or _is_apart(source, head[first - 1 : first + 1]):
        return False
    kind = head[first - 1]
    return kind.text in (b"*", b"&", b"<>") or (kind.is_word and kind.text not in _QUALIFIERS)


def _is_apart(source: bytes, tokens: list[Token]) -> bool:
    """Whether an empty line or a comment's parts any of them."""
    return any(_PARAGRAPH.search(source, a.end, b.start) for a, b in itertools.pairwise(tokens))


def _bound_lambda(source: bytes, head: list[Token], end: Token, is_code: bool) -> list[Definition]:
    """That of `auto f = [] {};`, or outside functions of `auto f = wrap([] {});` too."""
    for name, sign, value in zip(head, head[1:], head[2:], strict=False):
        if sign.text == b"=" and name.is_word:
            last = head[-1]
            is_direct = value.text == b"[" and last.text == b"{"
            inside = [] if is_code or last.text != b"(" else last.inside or []
            if is_direct or {b"[", b"{"} <= {one.text for one in inside}:
                text = name.text.decode(errors="ignore")
                return [Definition(head[0].start, end.end, text, name.start, last.start, last.end)]
    return []
