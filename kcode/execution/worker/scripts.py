"""Runs a whole program on one input, for whoever wants its output and no verdict on it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from . import child, judge
from .forker import Forker
from .jail import Jail
from .limits import FILE_BYTES
from .verdicts import verdict_of

_OUTPUT = "output.txt"


def check_syntax(sources: list[str], jail: Jail) -> dict[str, Any]:
    """`errors` stops short if the compiler did, for the reason in `detail`."""
    ending = child.run(jail, lambda: judge.check_syntax(sources))
    errors = [json.loads(line) for line in ending.output.split(b"\n")[:-1]]
    return {"errors": errors, "detail": verdict_of(ending, b"", jail)[1]}


def run_python(code: str, text: str, jail: Jail, forker: Forker) -> dict[str, Any]:
    """As `run`, with `random` left unseeded."""

    def execute(stdin: bytes) -> child.Ending:
        def start(streams: list[int]) -> list[child.Process]:
            return [forker.start("script", {"code": code, "stdin": stdin}, streams)]

        return child.supervise(jail, start, stdin, output_file=_OUTPUT)

    return _reply(execute, text, jail)


def run(
    start: Callable[[], object],
    text: str,
    jail: Jail,
    explained: Callable[[child.Ending], child.Ending] = lambda ending: ending,
) -> dict[str, Any]:
    """The input is also in `input.txt`, and an `output.txt` replaces what was printed."""

    def execute(stdin: bytes) -> child.Ending:
        def program() -> None:
            judge.leave_input(stdin)
            start()

        return explained(child.run(jail, program, stdin, output_file=_OUTPUT))

    return _reply(execute, text, jail)


def _reply(execute: Callable[[bytes], child.Ending], text: str, jail: Jail) -> dict[str, Any]:
    if len(stdin := text.encode(errors="replace")) > FILE_BYTES:
        detail = f"its input is over {FILE_BYTES >> 20} MB"
        return {"verdict": "error", "detail": detail, "output": ""}
    verdict, detail = verdict_of(ending := execute(stdin), b"", jail)
    output = "" if ending.breach else ending.output.decode(errors="replace")
    return {"verdict": verdict, "detail": detail, "output": output}
