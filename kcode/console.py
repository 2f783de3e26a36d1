"""What kcode says to a person, on standard error. Standard output is left to results.

Modules report through `logging.getLogger(__name__)`; the command attaches the handler.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

# Markup is off because task texts and generated code pass through here.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)

_LINE_SECONDS = 20  # Where a bar cannot be drawn, progress is printed this often.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Spells out control characters, so that text from a model or a file cannot drive a terminal.

    >>> print(printable("\x1b[2Jhello"))
    \x1b[2Jhello
    """
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def print_result(text: str | Text) -> None:
    """On standard output. Styled text must be `printable` already, and is plain in a pipe."""
    if isinstance(text, str):
        print(printable(text))
    elif text:
        Console(soft_wrap=True).print(text)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            style = "yellow" if record.levelno == logging.WARNING else "red"
            console.print(f"{record.levelname.lower()}: {text}", style=style, soft_wrap=True)
        else:
            console.print(text, soft_wrap=True)


@contextmanager
def showing_messages() -> Iterator[None]:
    """Prints kcode's log messages for the length of the block."""
    logger, handler = logging.getLogger("kcode"), _ConsoleHandler()
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    # absl puts a handler on the root logger, which would repeat each line.
    logger.propagate = False
    if not any(isinstance(one, _ConsoleHandler) for one in logger.handlers):  # Calls may nest.
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def progress_bar(label: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(status="")`, which counts one more and shows the status and the time left."""
    from rich import progress  # Slow to import, for `--help`.

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=300,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    task, printed = bar.add_task(label, total=total, completed=done, status=""), time.monotonic()

    def advance(status: str = "") -> None:
        nonlocal printed
        bar.update(task, advance=1, status=status)
        state = bar.tasks[0]
        if bar.disable and time.monotonic() - printed > _LINE_SECONDS and state.time_remaining:
            left = "{:.0f}:{:02.0f} left".format(*divmod(state.time_remaining, 60))
            console.print(*filter(None, [label, f"{state.completed:.0f}/{total}", status, left]))
            printed = time.monotonic()

    with bar:
        yield advance
