"""What a model wrote, and the program in an instruction model's reply."""

import re
import textwrap
from typing import Self

_BLOCK = re.compile(
    # Models also open a block that names its language after some words, and close one after code.
    r"(?:^[ \t]*|(?<!`)(?=```\w+[ \t]*\r?$))"
    r"(?P<fence>`{3,}|~{3,})[ \t]*(?P<language>[\w+#-]*)[^\n`]*\n"
    r"(?P<code>.*?)(?:(?P<close>(?:^[ \t]*|(?<![`\s])(?=`))(?P=fence)[`~]*[ \t]*\r?$)|\Z)",
    re.MULTILINE | re.DOTALL,
)
_PYTHON = ("", "py", "python", "python3")
_DEFINITION = re.compile(r"^\s*(def|class|async def) \w", re.MULTILINE)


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


def fenced(code: str) -> str:
    """A reply from which `extract_code` gets `code` back."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}python\n{code.rstrip()}\n{fence}"


def extract_code(reply: str, ended: bool = True, dedent: bool = True) -> Completion:
    r"""The first Python block that defines something, else the first, else the whole reply.

    A block that was closed has ended, though the talk after it may have been cut off.

    >>> extract_code("Run\n```sh\npip\n```\nthen\n```python\nx = 1\n```\nas", ended=False).ended
    True
    """
    blocks = [b for b in _BLOCK.finditer(reply) if b["language"].lower() in _PYTHON]
    if not blocks:
        return Completion(reply, ended)
    block = next((block for block in blocks if _DEFINITION.search(block["code"])), blocks[0])
    code = textwrap.dedent(block["code"]) if dedent else block["code"]
    return Completion(code, ended or bool(block["close"]))
