"""Refusals, in OpenAI's form of error."""

import functools
import json
import logging

import pydantic
from aiohttp import web
from aiohttp.typedefs import Handler

from kcode.errors import InputError

logger = logging.getLogger(__name__)

# With no space after a colon, which llama.vim depends on.
compact = functools.partial(json.dumps, separators=(",", ":"))

_TYPES = {401: "authentication", 403: "permission", 429: "rate_limit", 500: "server", 503: "server"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Refusal(Exception):
    def __init__(
        self, message: str, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def response(self) -> web.Response:
        kind = f"{_TYPES.get(self.status, 'invalid_request')}_error"
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        headers = _HEADERS.get(self.status)
        return web.json_response({"error": error}, status=self.status, headers=headers)


@web.middleware
async def answering_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return refusal.response()
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False)[0]
        param = str(first["loc"][0]) if first["loc"] else None
        return Refusal(f"{param or 'The body'}: {first['msg']}.", param=param).response()
    except (InputError, web.RequestPayloadError) as error:
        return Refusal(str(error)).response()
    except web.HTTPException as error:
        return Refusal(str(error.text), error.status).response()
    except ConnectionError:  # The client has hung up.
        return web.Response()
    except Exception as error:
        logger.error("A request to %s failed (%r).", request.path, error)
        return Refusal("The server failed; its log says why.", 500).response()
