"""Requests to an OpenAI-compatible server: what is tried again, and what ends a command."""

import contextlib
import logging
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import requests
import tenacity
import urllib3

from kcode.errors import InputError, KcodeError
from kcode.rollouts.endpoint.address import KEY_VARIABLE, Address
from kcode.rollouts.endpoint.settings import EndpointSettings

logger = logging.getLogger(__name__)

T = TypeVar("T")

TRIES = 7
BACKOFF = tenacity.wait_exponential(0.5, max=16) + tenacity.wait_random(0, 0.5)  # 33 s in all.
_INVITED_TRIES = 30  # Where the server says when to come back.
_LONGEST_WAIT = 300
_CONNECT_SECONDS = 15
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
# A field that some servers refuse, by the word in their refusal, with its other name if any.
# No output's text depends on which form is sent: kcode cuts at the stops itself.
_DIALECTS = {
    "max_completion_tokens": ("max_tokens", "max_completion_tokens"),
    "seed": ("seed", None),
    "stop": ("stop", None),
}
_WAYS_OUT = {
    401: f"Set {KEY_VARIABLE} to a key that it accepts.",
    403: f"Set {KEY_VARIABLE} to a key that may use this model.",
    404: "Check --model, and --base-url, which usually ends in /v1.",
}


class Reply(NamedTuple):
    """An output without its reasoning, and the server's `finish_reason`."""

    text: str
    finish_reason: str


class _Refusal(InputError):
    """The same request would be refused again."""


class _Setback(KcodeError):
    """The same request may succeed later, perhaps after a `wait` that the server named."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class Server:
    """Threads may share one. No error that it raises holds a credential, or has a cause."""

    def __init__(self, settings: EndpointSettings) -> None:
        self.address, self.concurrency = Address(str(settings.base_url)), settings.concurrency
        self._timeout, self._session = settings.request_timeout, requests.Session()
        self._session.auth = self._authorized  # Or else ~/.netrc would replace the header.
        for scheme in "http://", "https://":
            self._session.mount(scheme, requests.adapters.HTTPAdapter(1, settings.concurrency))
        self._respelled: dict[str, str | None] = {}
        self._has_answered, self._told = False, set[str]()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Meanwhile urllib3's debugging lines, which have each URL, are masked."""

        def mask(record: logging.LogRecord) -> bool:
            record.msg, record.args = self.address.masked(record.getMessage()), ()
            return True

        (theirs := logging.getLogger("urllib3.connectionpool")).addFilter(mask)
        try:
            with self._session:
                yield
        finally:
            theirs.removeFilter(mask)

    def only_model(self) -> str:
        """The name of the one model that it serves."""
        names = self._retried("models", None, _model_names, threading.Event())
        names = [self.address.masked_output(name) for name in names]
        if len(names) != 1:
            some = f" ({', '.join(names[:10])}{', ...' * (len(names) > 10)})" * bool(names)
            raise InputError(f"{self.address.shown} lists {len(names)} models{some}; give --model.")
        return names[0]

    def complete(self, body: Mapping[str, Any], stopping: threading.Event) -> Reply:
        """A chat completion if `body` has messages. Once `stopping`, nothing is tried again."""
        route = "chat/completions" if "messages" in body else "completions"
        while True:
            sent = {self._respelled.get(name, name): value for name, value in body.items()}
            sent.pop(None, None)
            try:
                reply = self._retried(route, sent, _reply, stopping)
                return Reply(*map(self.address.masked_output, reply))
            except _Refusal as refusal:
                words = re.findall(r"\w+", str(refusal))
                named = dict(_DIALECTS[word] for word in words if word in _DIALECTS)
                if not (refused := named.keys() & sent.keys()):
                    raise
                self._respelled |= named
                for name in refused:
                    instead = f"{named[name]} is sent" if named[name] else "it is left out"
                    self._tell(f"{self.address.shown} refuses `{name}`, so {instead}.")

    def _retried(
        self, route: str, body: Any, read: Callable[[Any], T], stopping: threading.Event
    ) -> T:
        def setback(state: tenacity.RetryCallState) -> Any:
            return state.outcome and state.outcome.exception()

        def is_over(state: tenacity.RetryCallState) -> bool:
            return state.attempt_number >= (_INVITED_TRIES if setback(state).wait else TRIES)

        def sleep(seconds: float) -> None:
            if stopping.wait(seconds):
                raise KcodeError("The request was given up.")

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Setback),
            stop=is_over,
            wait=lambda state: setback(state).wait or BACKOFF(state),
            sleep=sleep,
            before_sleep=lambda state: self._tell(f"{setback(state)} Trying again."),
            reraise=True,
        )
        return retrying(self._once, route, body, read)

    def _once(self, route: str, body: Any, read: Callable[[Any], T]) -> T:
        where, host = f"{self.address.shown}/{route}", self.address.host
        try:
            response = self._session.request(
                "GET" if body is None else "POST",
                self.address.url(route),
                json=body,
                timeout=(min(_CONNECT_SECONDS, self._timeout), self._timeout),
                allow_redirects=False,
                proxies={"no_proxy": host} if _LOOPBACK.fullmatch(host) else None,
            )
        except (OSError, urllib3.exceptions.HTTPError) as error:
            failure = self._unanswered(where, error)
        else:
            self._has_answered = True
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                if response.status_code == 200:
                    return read(response.json())
            failure = self._unusable(where, response)
        raise failure  # Out here, so that it does not carry an error that has the whole URL.

    def _unanswered(self, where: str, error: BaseException) -> KcodeError:
        if isinstance(error, requests.ReadTimeout):
            return _Setback(
                f"{where} gave no reply in --request-timeout={self._timeout:g} seconds."
            )
        reason = getattr(error.args[0], "reason", None) if error.args else None
        is_absent = isinstance(reason, urllib3.exceptions.ConnectTimeoutError)  # Or refused.
        is_lasting = isinstance(error, requests.exceptions.SSLError | ValueError)
        while inner := error.__cause__ or error.__context__:
            error = inner
        cause = self._quoted(getattr(error, "strerror", None) or str(error))
        if (is_absent or is_lasting) and not self._has_answered:
            return KcodeError(f"Cannot reach {where}: {cause}. Check --base-url, and the server.")
        return _Setback(f"The connection to {where} failed: {cause}.")

    def _unusable(self, where: str, response: requests.Response) -> KcodeError:
        status, said = response.status_code, self._quoted(_message(response))
        if response.is_redirect:
            target = self._quoted(response.headers["Location"].partition("?")[0])
            return InputError(
                f"{where} redirects to {target}. kcode sends nothing to another address; if you "
                "trust that one, make it the --base-url."
            )
        if status == 200 and response.text.lstrip()[:1] not in ("{", ""):
            return InputError(f"{where} does not answer in JSON: {said}. {_WAYS_OUT[404]}")
        if status == 200:  # It was cut short, or is a gateway's report of an error behind it.
            return _Setback(f"{where} sent no usable reply: {said}.")
        told = f"{where} answered {status}: {said}."
        if status not in (408, 429) and (status < 500 or status == 501):
            kind = _Refusal if status in (400, 422) else InputError
            way_out = "Give --model." if where.endswith("/models") and status == 404 else ""
            return kind(" ".join(filter(None, [told, _WAYS_OUT.get(status), way_out])))
        wait = 0.0
        with contextlib.suppress(urllib3.exceptions.InvalidHeader):
            wait = urllib3.Retry().get_retry_after(response.raw) or 0
        told += f" It asks for a wait of {wait:.0f} seconds." * bool(wait)
        return KcodeError(told) if wait > _LONGEST_WAIT else _Setback(told, wait)

    def _quoted(self, text: str) -> str:
        """Masked first, since a cut could leave a part of a key that no longer shows as one."""
        return " ".join(self.address.masked(text[:10_000]).split())[:400].rstrip(".") or "(nothing)"

    def _authorized(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.address.authorization:
            request.headers["Authorization"] = self.address.authorization
        return request

    def _tell(self, message: str) -> None:
        """Once, though many requests meet the same. A server's numbers and ids may differ."""
        if (kind := re.sub(r"\w*\d\w*", "", message)) not in self._told:
            self._told.add(kind)
            logger.warning("%s", message)


def _model_names(content: Any) -> list[str]:
    return [str(model["id"]) for model in content["data"]]


def _reply(content: Any) -> Reply:
    """It raises for whatever is not a finished output, so that no failure is scored as one."""
    choice = content["choices"][0]
    text = choice["message"].get("content") if "message" in choice else choice["text"]
    reason = choice.get("finish_reason") or ""
    if choice.get("error") or reason in ("error", "abort") or not (text or reason):
        raise ValueError
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part["type"] == "text")
    return Reply((text or "").encode(errors="replace").decode(), str(reason))


def _message(response: requests.Response) -> str:
    """The OpenAI API's `error.message`, or else all that the server said."""
    try:
        return str(response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return response.text or response.reason
