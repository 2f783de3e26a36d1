"""Runs a whole program on one input, for whoever wants its output and no verdict on it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from . import child, judge
from .jail import Jail
from .limits import FILE_BYTES
from .verdicts import verdict_of


def check_syntax(sources: list[str], jail: Jail) -> dict[str, Any]:
    """`errors` stops short if the compiler did, for the reason in `detail`."""
    ending = child.run(jail, lambda: judge.check_syntax(sources))
    errors = [json.loads(line) for line in ending.output.split(b"\n")[:-1]]
    return {"errors": errors, "detail": verdict_of(ending, b"", jail)[1]}


def run_python(code: str, text: str, jail: Jail) -> dict[str, Any]:
    """As `run`, with `random` left unseeded."""
    return run(lambda: judge.run_script(code, "", seeded=False), text, jail)


def run(
    start: Callable[[], object],
    text: str,
    jail: Jail,
    explained: Callable[[child.Ending], child.Ending] = lambda ending: ending,
) -> dict[str, Any]:
    """The input is also in `input.txt`, and an `output.txt` replaces what was printed."""
    stdin = text.encode(errors="replace")
    if len(stdin) > FILE_BYTES:
        detail = f"its input is over {FILE_BYTES >> 20} MB"
        return {"verdict": "error", "detail": detail, "output": ""}

    def program() -> None:
        with open("input.txt", "wb") as file:
            file.write(stdin)
        start()

    ending = child.run(jail, program, stdin, output_file="output.txt")
    verdict, detail = verdict_of(explained(ending), b"", jail)
    output = "" if ending.breach else ending.output.decode(errors="replace")
    return {"verdict": verdict, "detail": detail, "output": output}
