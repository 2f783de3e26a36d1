"""The limits that have no flag."""

OUTPUT_BYTES = 8 << 20
MESSAGE_BYTES = 256 << 20  # One call or answer between the tests and a program, encoded.
FILE_BYTES = 16 << 20
SCRATCH_BYTES = 64 << 20
SCRATCH_ENTRIES = 4096
OPEN_FILES = 128
THREADS = 64
SECONDS_AFTER_FAILURE = 0.25  # Of CPU time, and as long asleep, for all the later tests.
DETAIL_BYTES = 500
ERROR_CHARACTERS = 4000
LINKED_EXCEPTIONS = 5  # Of those in a traceback, each raised from or while handling the next.


def longest_wait(seconds: float) -> float:
    """The wall-clock time after which a program with that much CPU time ends on any machine."""
    return 30 * seconds + 30
