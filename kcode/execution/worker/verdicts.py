"""Reads a verdict and its detail from how a jailed process ended."""

from __future__ import annotations

import signal

from . import child
from .jail import Jail
from .limits import DETAIL_BYTES

PASSED = ("passed", "")
_REPORTED = ("wrong_answer", "error", "syntax_error", "out_of_memory")


def verdict_of(ending: child.Ending, token: bytes, jail: Jail) -> tuple[str, str]:
    """It has passed if it exited with 0 and reported `token`, which may be empty."""
    if ending.breach:
        return ending.breach
    if ending.status == 0 and ending.report == token:
        return PASSED
    if reported := reported_failure(ending.report, jail):
        return reported
    if -ending.status in (signal.SIGPROF, signal.SIGVTALRM):
        return "timeout", "one call took longer than the tests allow"
    if ending.status < 0:
        return "error", f"ended by signal {-ending.status} ({signal.strsignal(-ending.status)})"
    early = " before the tests had ended" if token else ""
    return "error", f"exited with status {ending.status}{early}"


def reported_failure(report: bytes, jail: Jail) -> tuple[str, str] | None:
    """The failure that the judge wrote, if it is one."""
    verdict, _, detail = (
        report[:DETAIL_BYTES].partition(b"\0")[0].decode(errors="replace").partition(" ")
    )
    if verdict == "out_of_memory":
        return verdict, f"asked for more than {jail.memory_mb} MB"
    if verdict in _REPORTED:
        return verdict, "".join(c if c.isprintable() else " " for c in detail)
    return None
