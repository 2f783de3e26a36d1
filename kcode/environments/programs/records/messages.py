"""Chat data, whose task is in a list of messages."""

from typing import Any

from kcode.judging.values import unpacked

_REPLIERS = ("assistant", "gpt", "model")


def conversation(value: Any) -> tuple[str, str] | None:
    r"""What is said before the first reply, and the last reply. None if `value` is no messages.

    >>> conversation([{"role": "system", "content": "Be brief."}, {"from": "human", "value": "f"}])
    ('Be brief.\n\nf', '')
    """
    messages = unpacked(value)
    if not (isinstance(messages, list) and messages and all(isinstance(m, dict) for m in messages)):
        return None
    asked, replies = [], [""]
    for message in messages:
        role, content = message.get("role", message.get("from")), _text(message)
        if role is None or content is None:
            return None
        if role in _REPLIERS:
            replies.append(content)
        elif not replies[1:]:
            asked.append(content)
    return "\n\n".join(filter(None, asked)), replies[-1]


def _text(message: dict[str, Any]) -> str | None:
    content = message.get("content", message.get("value"))
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    return "".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else None
