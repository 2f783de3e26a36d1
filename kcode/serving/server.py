"""The HTTP server: its routes, and the thread that it runs on."""

import asyncio
import contextlib
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence

from aiohttp import web

from kcode.decoding.holes import Asked
from kcode.serving import replies
from kcode.serving.access import guard
from kcode.serving.bodies import Body, ChatBody, CompletionBody, InfillBody
from kcode.serving.errors import answering_errors, compact
from kcode.serving.prompts import Prompts
from kcode.serving.service import Piece, Service

MOST_BYTES = 2**20  # In a request's body.


class Routes:
    """Prompts are tokenized on other threads, so that a long one holds up nobody else."""

    def __init__(self, service: Service) -> None:
        self._service, self._prompts = service, Prompts(service.model, service.context)
        self._card = {"id": service.name, "object": "model", "created": int(time.time())}
        self._card |= {"owned_by": "kcode", "max_model_len": service.context}

    def all(self) -> list[web.RouteDef]:
        return [
            web.get("/health", self._health),
            web.get("/v1/models", self._models),
            web.get("/v1/models/{name:.+}", self._model),
            web.post("/v1/completions", self._complete),
            web.post("/v1/chat/completions", self._chat),
            web.post("/infill", self._infill),
        ]

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [self._card]})

    async def _model(self, _: web.Request) -> web.Response:
        return web.json_response(self._card)

    async def _complete(self, http: web.Request) -> web.StreamResponse:
        body = CompletionBody.model_validate_json(await http.read())
        with self._service.place():
            requests = await asyncio.to_thread(self._prompts.completion, body)
            decode = self._service.model.tokenizer.decode
            echoes = [decode(r.prompt) for r, _ in requests if body.echo for _ in range(body.n)]
            form = replies.Completions(self._service.name, echoes)
            return await self._answer(http, body, requests, form)

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        body = ChatBody.model_validate_json(await http.read())
        with self._service.place():
            requests = await asyncio.to_thread(self._prompts.chat, body)
            form = replies.ChatCompletions(self._service.name)
            return await self._answer(http, body, requests, form)

    async def _infill(self, http: web.Request) -> web.StreamResponse:
        body = InfillBody.model_validate_json(await http.read())
        with self._service.place():
            requests = await asyncio.to_thread(self._prompts.infill, body)
            return await self._answer(http, body, requests, replies.Infill(self._service.name))

    async def _answer(
        self, http: web.Request, body: Body, requests: Sequence[Asked], form: replies.Completions
    ) -> web.StreamResponse:
        with self._service.writing(requests, body) as pieces:
            if body.stream:
                return await _streamed(http, pieces, form, body.stream_options.include_usage)
            outputs = sorted([piece async for piece in pieces], key=lambda piece: piece.number)
            return web.json_response(form.whole(outputs), dumps=compact)


async def _streamed(
    http: web.Request, pieces: AsyncIterator[Piece], form: replies.Completions, with_usage: bool
) -> web.StreamResponse:
    """Server-sent events."""
    headers = {"Content-Type": "text/event-stream; charset=utf-8", "Cache-Control": "no-cache"}
    response, lasts = web.StreamResponse(headers=headers), []
    await response.prepare(http)

    async def send(data: str) -> None:
        await response.write(f"data: {data}\n\n".encode())

    async for piece in pieces:
        await send(compact(form.event(piece)))
        lasts += [piece] * piece.is_last
    if form.last_event:
        if with_usage:
            await send(compact(form.usage_event(lasts)))
        await send(form.last_event)
    return response


@contextlib.contextmanager
def answering(service: Service, listener: socket.socket, key: str) -> Iterator[None]:
    """Takes requests on a thread of its own, for the length of the block."""
    app = web.Application(middlewares=[answering_errors, guard(key)], client_max_size=MOST_BYTES)
    app.add_routes(Routes(service).all())
    # A handler is cancelled when its client hangs up, and its outputs with it.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)

    async def start() -> None:
        await runner.setup()
        await web.SockSite(runner, listener).start()

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(start(), loop).result()
            yield
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
