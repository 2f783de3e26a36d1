"""An endpoint as a policy: one request for each sample, several at once, and none twice."""

import collections
import contextlib
import dataclasses
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from kcode.console import progress_bar
from kcode.decoding.settings import DecodingSettings
from kcode.environments.episode import Prompt, Task, Turn
from kcode.errors import InputError, KcodeError
from kcode.rollouts.endpoint.replies import Replies, digest
from kcode.rollouts.endpoint.server import Reply, Server
from kcode.rollouts.endpoint.settings import EndpointSettings
from kcode.rollouts.rollout import OnTurn

logger = logging.getLogger(__name__)

_MOST_STOPS = 4  # The OpenAI API's limit. They only save time, as kcode cuts at all of them.


@dataclasses.dataclass(frozen=True)
class _Request:
    task: Task
    body: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class EndpointPolicy:
    """Its turns have no token ids, and it shortens no prompt: the tokenizer is the server's.

    Attributes:
        model: the served name.
        decoding: its `stop` takes the place of a prompt's own stops.
    """

    server: Server
    model: str
    replies: Replies
    decoding: DecodingSettings
    seed: int

    def write(
        self,
        tasks: Sequence[Task],
        prompts: Sequence[Prompt],
        keys: Sequence[int] | None = None,
        on_turn: OnTurn = lambda *_: None,
    ) -> list[list[Turn]]:
        prompts, requests = [_askable(prompt) for prompt in prompts], dict[str, _Request]()
        names: list[list[str]] = [[] for _ in tasks]
        askers = collections.defaultdict[str, list[tuple[int, int]]](list)
        for place, (task, prompt) in enumerate(zip(tasks, prompts, strict=True)):
            for sample in range(self.decoding.num_samples):
                draw = digest(self.seed, task.id if keys is None else int(keys[place]), sample)
                name, body = self._request(prompt, draw)
                requests.setdefault(name, _Request(task, body))
                names[place].append(name)
                askers[name].append((place, sample))
        kept = self.replies.kept

        def hear(name: str) -> None:
            for place, sample in askers[name]:
                on_turn(place, sample, self._turn(prompts[place], kept[name]))

        if count := sum(name in kept for name in requests):
            told = "%d of %d replies are from %s. Delete that to ask for them again."
            logger.info(told, count, len(requests), self.replies.path)
        self._ask({name: one for name, one in requests.items() if name not in kept}, count, hear)
        _warn_of_missing_answers([kept[name] for name in requests])
        return [
            [self._turn(prompt, kept[name]) for name in own]
            for prompt, own in zip(prompts, names, strict=True)
        ]

    def _request(self, prompt: Prompt, draw: str) -> tuple[str, dict[str, Any]]:
        """A digest of all that decides a reply, and the body. `n` is left out: many ignore it."""
        decoding, stops = self.decoding, self.decoding.stop or prompt.stops
        body: dict[str, Any] = {"model": self.model, "max_tokens": decoding.max_new_tokens}
        body["temperature"] = float(decoding.temperature)
        if decoding.temperature:
            body |= {"top_p": float(decoding.top_p), "seed": int(draw, 16) % 2**31}
        if prompt.chat:  # With no stops, since a server would apply them to reasoning too.
            body["messages"] = [{"role": "user", "content": prompt.text}]
        else:
            body["prompt"] = prompt.text + prompt.start
            body |= {"stop": stops[:_MOST_STOPS]} if stops else {}
        return digest(self.server.address.url(""), body, draw if "seed" in body else ""), body

    def _ask(
        self, requests: Mapping[str, _Request], done: int, hear: Callable[[str], None]
    ) -> None:
        """After a failure nothing more is sent, and the replies that are under way are kept."""
        stopping, failures = threading.Event(), list[tuple[Task, KcodeError]]()

        def ask(name: str) -> str | None:
            try:
                if not stopping.is_set():
                    self.replies.keep(name, self.server.complete(requests[name].body, stopping))
            except KcodeError as error:
                failures.append((requests[name].task, error))
                stopping.set()
            return name if name in self.replies.kept else None

        # Unlike an executor's, this pool's threads do not hold up the exit after Ctrl-C.
        pool = ThreadPool(min(self.server.concurrency, len(requests)) or 1)
        with pool, progress_bar("asking", total := done + len(requests), done) as advance:
            try:
                for name in filter(None, pool.imap_unordered(ask, requests)):
                    done += 1
                    advance()
                    hear(name)
            finally:
                stopping.set()
        for task, error in failures:
            told = f"{task.place}: {error}" if total > 1 else str(error)
            if done:
                told += f" {done} of {total} replies are kept, and the same command goes on."
            raise (InputError if isinstance(error, InputError) else KcodeError)(told)

    def _turn(self, prompt: Prompt, reply: Reply) -> Turn:
        text, own = prompt.start + reply.text, self.decoding.stop
        places = [text.find(stop, len(prompt.start)) for stop in own or prompt.stops]
        ruled = prompt.stop_rule(text) if prompt.stop_rule and not own else None
        if cuts := [at for at in (*places, ruled) if at is not None and at >= 0]:
            return Turn(prompt, (), (), text[: min(cuts)], "stop_string")
        return Turn(
            prompt, (), (), text, "length" if reply.finish_reason == "length" else "stop_id"
        )


@contextlib.contextmanager
def connected(
    settings: EndpointSettings,
    model: str | None,
    decoding: DecodingSettings,
    seed: int,
    output_dir: str,
) -> Iterator[EndpointPolicy]:
    """Without `model`, it is the one that the server lists. Replies are kept in `output_dir`."""
    server = Server(settings)
    with server.opened():
        model = model or server.only_model()
        replies = Replies(output_dir, server.address.shown, model)
        yield EndpointPolicy(server, model, replies, decoding, seed)


def _askable(prompt: Prompt) -> Prompt:
    """The API has no way to begin a reply for the model, so the message asks for that beginning."""
    if not (prompt.chat and (beginning := prompt.opening + prompt.start)):
        return prompt
    text = f"{prompt.text}\n\nBegin your reply with:\n{beginning}"
    return dataclasses.replace(prompt, text=text, opening="", start="")


def _warn_of_missing_answers(replies: Sequence[Reply]) -> None:
    empty = [reply.finish_reason for reply in replies if not reply.text.strip()]
    if count := empty.count("length"):
        told = (
            "%d of %d replies reached --max-new-tokens with no answer, as reasoning may. Raise it."
        )
        logger.warning(told, count, len(replies))
    if count := sum(reply.finish_reason == "content_filter" for reply in replies):
        logger.warning("The server's content filter cut %d of %d replies.", count, len(replies))
