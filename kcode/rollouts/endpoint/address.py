"""A server's URL and credentials, and how those are kept out of all that is stored or shown."""

import base64
import os
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from kcode.config.settings import MASK
from kcode.errors import InputError

KEY_VARIABLE = "OPENAI_API_KEY"
_EXAMPLE = "such as http://localhost:8000/v1"
_ROUTE = re.compile(r"(/(chat/)?completions)?/*$")  # People paste a request's whole URL.
_PIECE = 8  # So many characters of a key in a row give a part of it away.
_PLACEHOLDER = 12  # A shorter key, such as "test", may be a word of an honest program.


class Address:
    """Credentials are the URL's user, password and query, and the key in the environment.

    Attributes:
        shown: the URL without them.
        authorization: the header's value. A user in the URL takes the place of the key.
    """

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_url = False
        if not is_url or parts.fragment or "@" in parts.path:  # An unescaped password is there.
            raise InputError(f"--base-url is not a well-formed http or https URL, {_EXAMPLE}.")
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has; set it again.")
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        basic = base64.b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        self.authorization = f"Basic {basic}" if basic else key and f"Bearer {key}"
        self.host, self._query = str(parts.hostname), parts.query and f"?{parts.query}"
        origin, path = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", parts.path
        self._base = origin + _ROUTE.sub("", path, count=1)
        values = [value or name for name, value in parse_qsl(parts.query, keep_blank_values=True)]
        secrets = {key, password or user, basic, parts.query, *values}
        self._secrets = sorted((one for one in secrets if len(one) > 3), key=len, reverse=True)
        self.shown = self.masked_output(self._base)

    def url(self, route: str) -> str:
        """Where a request goes. It may hold a credential."""
        return f"{self._base}/{route}{self._query}"

    def masked_output(self, text: str) -> str:
        """What a model wrote, without any whole credential."""
        for secret in self._secrets:
            text = text.replace(secret, MASK) if len(secret) >= _PLACEHOLDER else text
        return text

    def masked(self, message: str) -> str:
        """A message without any credential, be it whole, cut short, escaped or starred."""
        for secret in self._secrets:
            message = message.replace(secret, MASK)
        pieces = {s[at : at + _PIECE] for s in self._secrets for at in range(len(s) - _PIECE + 1)}

        def shown(word: re.Match[str]) -> str:
            return MASK if any(piece in word[0] for piece in ("***", *pieces)) else word[0]

        return re.sub(r"""[^\s"']+""", shown, message)
