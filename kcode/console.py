"""What kcode says to a person, on standard error. Standard output is left to results.

Modules report through `logging.getLogger(__name__)`; the command attaches the handler.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from rich.progress import Progress

# Markup is off because task texts and generated code pass through here.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)

_open_display: list["Progress"] = []  # Holds one, while any bar is open.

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
    with _display() as display:
        task = display.add_task(label, total=total, completed=done, status="")
        state, printed = next(one for one in display.tasks if one.id == task), time.monotonic()

        def advance(status: str = "") -> None:
            nonlocal printed
            display.update(task, advance=1, status=status)
            is_due = display.disable and time.monotonic() - printed > _LINE_SECONDS
            if is_due and state.time_remaining:
                left = "{:.0f}:{:02.0f} left".format(*divmod(state.time_remaining, 60))
                count = f"{state.completed:.0f}/{total}"
                console.print(*filter(None, [label, count, status, left]))
                printed = time.monotonic()

        try:
            yield advance
        finally:
            display.remove_task(task)


@contextmanager
def _display() -> Iterator["Progress"]:
    """The display that bars inside one another share. Rich 13, which Colab has, allows only one."""
    if _open_display:
        yield _open_display[0]
        return
    from rich import progress  # Slow to import, for `--help`.

    display = progress.Progress(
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
    _open_display.append(display)
    try:
        with display:
            yield display
    finally:
        _open_display.clear()
