"""Joins the event loop, which takes requests, to the thread that runs the scheduler."""

import asyncio
import contextlib
import queue
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

from kcode.decoding.engine import Output, Request
from kcode.decoding.holes import Asked
from kcode.decoding.scheduler import Generation, Scheduler
from kcode.models.language_model import LanguageModel
from kcode.serving.bodies import Body
from kcode.serving.errors import Refusal
from kcode.serving.prompts import check_ids

_News = tuple[Generation, int, Output | None]  # With how many ids it had then.


class Piece(NamedTuple):
    """More of one output's text."""

    number: int  # Which of the reply's outputs.
    text: str
    generation: Generation
    is_last: bool


class Service:
    """A model under a name, which writes `rows` outputs at once while `max_queue` requests wait."""

    def __init__(
        self, model: LanguageModel, name: str, rows: int, context: int, max_queue: int
    ) -> None:
        self.model, self.name, self.context, self.answered = model, name, context, 0
        self.scheduler = Scheduler(model, rows, context)
        self._places, self._taken = rows + max_queue, 0
        self._arrivals = queue.SimpleQueue[list[Generation] | None]()

    def run(self) -> None:
        """Decodes on this thread, until `stop` is called."""
        while True:
            while self.scheduler.is_idle or not self._arrivals.empty():
                if (arrived := self._arrivals.get()) is None:
                    return
                self.scheduler.waiting += arrived
            self.scheduler.step()

    def stop(self) -> None:
        self._arrivals.put(None)

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        """Counts a request among those that are running or waiting."""
        if self._taken >= self._places:
            message = f"The server has {self._taken} requests already; try again shortly."
            raise Refusal(message, 429, code="rate_limit_exceeded")
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1

    @contextlib.contextmanager
    def writing(self, asked: Sequence[Asked], body: Body) -> Iterator[AsyncIterator[Piece]]:
        """The pieces of `body.n` outputs for each request. Leaving the block cancels the rest."""
        check_ids(self.model, body.logit_bias, "logit_bias")
        sampling = body.sampling()
        loop, news = asyncio.get_running_loop(), asyncio.Queue[_News]()

        def tell(generation: Generation) -> None:
            if body.stream or generation.output:
                loop.call_soon_threadsafe(
                    news.put_nowait, (generation, len(generation.ids), generation.output)
                )

        overlaps = {
            Generation(request, sampling, sample, tell, client=news): overlap
            for request, overlap in asked
            for sample in range(body.n)
        }
        self._arrivals.put(list(overlaps))
        try:
            yield self._pieces(overlaps, news)
        finally:
            for generation in overlaps:
                generation.is_cancelled = True

    async def _pieces(
        self, overlaps: dict[Generation, str], news: asyncio.Queue[_News]
    ) -> AsyncIterator[Piece]:
        generations, sent = list(overlaps), dict.fromkeys(overlaps, 0)
        while sent:
            one, count, output = await news.get()
            text = output.text if output else self._settled(one.request, one.ids[:count])
            text = text.removeprefix(overlaps[one])
            if output or len(text) > sent[one]:
                yield Piece(generations.index(one), text[sent[one] :], one, bool(output))
                sent[one] = len(text)
            if output:
                del sent[one]
        self.answered += 1

    def _settled(self, request: Request, ids: list[int]) -> str:
        """The text so far, less half a character and whatever a stop may yet take back."""
        text = request.text_of(self.model, ids).rstrip("\ufffd")
        ends = [len(text.rstrip()) if request.stop_rule else len(text)]
        for stop in request.stop_strings:
            places = range(max(0, len(text) - len(stop)), len(text))
            ends += [at for at in places if stop.startswith(text[at:])][:1]
        return text[: min(ends)]
