"""Takes out of a setting what its owner would not publish: credentials, and where files lie."""

import os
import re
from typing import Any

from kcode.config.settings import MASK

# A run folder may hold these whole, if it was written before they were `secret`.
_COMMANDS = {"notify", "label_command"}
_USER_INFO = re.compile(r"(?<=://)[^/\s]+(?=@)")
_QUERY = re.compile(r"(\b\w+://[^\s?]*\?)[^\s\"']+")
# One that is the whole value may hold spaces. `//` and `/*` begin comments in a prompt.
_START = r"(?:(?:~\w*|\.\.|\w+:/)?/[\w.])"
_PATH = re.compile(rf"^{_START}.*?(?=[,;] ?{_START}|$)|(?<=[\s=,\"']){_START}[^\s,\"']*")


def without_credentials(name: str, text: str) -> str:
    """A setting's value, less a command or a URL's user, password and query.

    >>> without_credentials("data", "https://me:pw@host/a.jsonl?sig=1")
    'https://REDACTED@host/a.jsonl?REDACTED'
    """
    if text and name in _COMMANDS:
        return MASK
    return _QUERY.sub(rf"\1{MASK}", _USER_INFO.sub(MASK, text))


def without_folders(value: Any) -> str:
    """Each path or URL that leaves the working directory keeps only its last part.

    >>> without_folders("/home/me/My Code/"), without_folders("src/a.py")
    ('My Code', 'src/a.py')
    """
    return _PATH.sub(lambda path: last_part(path[0]), str(value))


def last_part(path: str) -> str:
    """A home folder's own name is its user's."""
    path = os.path.normpath(os.path.expanduser(path))
    return "~" if path == os.path.expanduser("~") else os.path.basename(path)
