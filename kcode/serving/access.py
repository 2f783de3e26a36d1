"""Who may use the server: those with its key, and never a web page of another origin."""

import hmac
import urllib.parse

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from kcode.serving.errors import Refusal
from kcode.serving.settings import is_loopback


def guard(key: str) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "localhost")
        if request.headers.get("Origin") not in (None, f"http://{host}"):
            raise Refusal("Requests from other sites' web pages are refused.", 403)
        if not key and not is_loopback(_name(host)):
            # By DNS rebinding, a page can make its own name lead here, and so be of this origin.
            raise Refusal("Without a key, the server answers only under a loopback name.", 403)
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        sent, wanted = (one.encode(errors="surrogateescape") for one in (given.strip(), key))
        is_known = scheme.lower() == "bearer" and hmac.compare_digest(sent, wanted)
        if key and not is_known and request.path != "/health":
            message = "Send the server's key, as `Authorization: Bearer KEY`."
            raise Refusal(message, 401, code="invalid_api_key")
        return await handler(request)

    return guarded


def _name(host: str) -> str:
    try:
        return urllib.parse.urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
