"""The layout of a model's reply: its messages, its reasoning and its fenced blocks."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_REASONING = "think|thinking|thought|reasoning|scratchpad"
_TAG = re.compile(
    rf"^[ \t]*+(?P<opens><(?:{_REASONING})>|\[THINK\]|<\|begin_of_thought\|>"
    r"|<\|channel\|>analysis<\|message\|>)"
    # gpt-oss's last channel, and what is left of that when special tokens are skipped.
    r"|<\|channel\|>final<\|message\|>|assistantfinal"
    # One that a quote follows is in a program's string, or is being talked about.
    rf"|(?:</(?:{_REASONING})>|\[/THINK\]|<\|end_of_thought\|>)(?![\"'\\]|`[^`])",
    re.MULTILINE | re.IGNORECASE,
)
_WRAPPER = re.compile(
    r"^[ \t]*+(?:<(?:answer|solution|code)>|\[(?:PYTHON|BEGIN)\])"
    r"|(?:</(?:answer|solution|code)>|\[(?:/PYTHON|DONE)\]|<\|\w++\|>)(?=[ \t\r]*+$)"
    r"|</s>(?=\s*+\Z)",
    re.MULTILINE,
)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_FENCE = re.compile(r"(`{3,}+|(?<!\S)~{3,}+)[ \t]*+([\w+#-]*+)")
_CODE_WORD = re.compile(r"(?:def|class|import|from|function) ")
_TRIPLE_QUOTE = re.compile("\"\"\"|'''")


class Block(NamedTuple):
    """A fenced block, or the text between two. `label` is the language that its fence names."""

    text: str
    is_fenced: bool
    is_closed: bool
    label: str = ""


def reply_text(reply: Any) -> str:
    """Text as it is, or what the assistant says last in a chat. Else it raises `ValueError`.

    >>> reply_text([{"role": "user", "content": "Add."}, {"role": "assistant", "content": "No."}])
    'No.'
    """
    if isinstance(reply, str):
        return reply
    messages = [reply] if isinstance(reply, Mapping) else reply
    if not isinstance(messages, list | tuple) or not all(isinstance(m, Mapping) for m in messages):
        raise ValueError("make it a string, or a list of chat messages")
    own = [one for one in messages if one.get("role", one.get("from")) in ("assistant", "gpt")]
    if not own:
        raise ValueError("it needs a message whose `role` is assistant")
    return message_text(own[-1])


def message_text(message: Mapping[str, Any]) -> str:
    """A message's content, or the text parts of that. One that only calls a tool has none."""
    content = message.get("content", message.get("value")) or ""
    parts = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(p, Mapping) and isinstance(p.get("text") or "", str) for p in parts):
        raise ValueError("a message's `content` must be a string, or a list of parts with `text`")
    return "".join(part.get("text") or "" for part in parts)


def without_reasoning(reply: str, ended: bool = True) -> str:
    r"""What is left to hold the answer. A prompt may have opened the reasoning.

    Reasoning that is never closed has no answer, unless the model stopped right after a block.

    >>> without_reasoning("Hm.</think>Yes."), without_reasoning("Yes.\n<think>Or")
    ('Yes.', 'Yes.\n')
    """
    kept, start, is_open = [], 0, False
    for tag in _TAG.finditer(reply):
        if tag["opens"] and not is_open:
            kept.append(reply[start : tag.start()])
        start, is_open = tag.end(), bool(tag["opens"])
    has_answered = any("```" in part for part in kept)
    if not is_open or (ended and not has_answered and reply.rstrip().endswith("```")):
        kept.append(reply[start:])
    return _WRAPPER.sub("", "".join(kept))


def blocks(reply: str) -> Iterator[Block]:
    """All of a reply but its fences, in order.

    Models also open a block after some words, close one after code, and forget to close one.
    """
    lines: list[str] = []
    fence, label, margin, quote = "", "", 0, ""
    for line in _LINE.findall(reply):
        while line:
            found = _FENCE.search(line)
            before, after = (line[: found.start()], line[found.end() :]) if found else (line, "")
            is_first = not before.strip()
            if not found or (quote and len(before) > margin):  # As in a docstring's example.
                break
            if fence:
                is_last = not (found[2] or after.strip()) and found[1][0] == "`"
                if not found[1].startswith(fence) or not (is_first or is_last):
                    break
                opens_another = bool(found[2]) and not after.strip()
                lines += [] if is_first else [before]
                yield Block("".join(lines), True, True, label)
                lines, fence, quote = [], "", ""
                line = line if opens_another else ""
                continue
            is_code = _CODE_WORD.match(line, found.start(2)) or _CODE_WORD.match(after.lstrip())
            if not (is_code or (is_first and "`" not in after) or (found[2] and not after.strip())):
                break
            yield Block("".join(lines), False, True)
            lines, fence, label, margin = [], found[1], found[2].lower(), len(before) * is_first
            if _CODE_WORD.match(line, found.start(2)):
                label, after = "", line[found.start(2) :]
            line = after.lstrip() if is_code else ""
        lines.append(line)
        for mark in _TRIPLE_QUOTE.findall(line) if fence else ():
            quote = "" if mark == quote else quote or mark
    yield Block("".join(lines), bool(fence), False, label if fence else "")
