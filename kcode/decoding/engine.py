"""The decoding engine: greedy decoding, sampling and beam search, with continuous batching.

A fixed number of rows, each with its KV cache, decode together in compiled chunks of steps. Between
chunks the host looks for stop strings and gives finished rows to waiting prompts. Prompts are
packed and prefilled a few at a time, each once however many samples it has, and a prefix that
all share only once for all. An output depends on its request, the settings and the seed, and never
on what else is being decoded.
"""

import bisect
import dataclasses
import functools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

import jax
import numpy as np

from kcode.data.batch import Example
from kcode.decoding.loop import Loop, Rows, Weights
from kcode.decoding.prefill import Job, PrefillQueue, prefilled
from kcode.decoding.settings import DecodingSettings
from kcode.errors import InputError
from kcode.models.arithmetic import device_count
from kcode.models.footprint import Footprint, device_bytes
from kcode.models.generator import Generator, State
from kcode.models.target import platform

LONGEST_PROMPT = 4096  # Attention over a prompt takes memory by the square of its length.
_CHUNK = 8
_LONG_CHUNK = 64  # Where no job waits for a row, and the host has no text to read.
_LEAST_ROOM = 64
_ROWS_IN_A_COMPILE = 40  # On a CPU, a new shape takes about as long as decoding so many rows.
_LEAST_PREFIX = 32
# Work is tokens times the model's parameters.
_WORK_IN_A_CHUNK = 4e9  # On a CPU, the host's part is then about a hundredth of the time.
_WORK_IN_A_COMPILE = 2e11


class Vocabulary(Protocol):
    @property
    def vocab_size(self) -> int: ...
    def decode(self, ids: Sequence[int]) -> str: ...
    def decode_continuation(self, ids: Sequence[int]) -> str: ...


class Model(Protocol):
    """What the engine needs of a `LanguageModel`."""

    @property
    def generator(self) -> Generator: ...
    @property
    def tokenizer(self) -> Vocabulary: ...
    @property
    def stop_ids(self) -> tuple[int, ...]: ...


@dataclasses.dataclass(frozen=True)
class Request:
    """One prompt to continue."""

    prompt: Sequence[int]
    key: int = 0  # Folded into the sampling key, with the seed. Below 2**32.
    start: Sequence[int] = ()  # The output is made to begin with these ids.
    stop_strings: Sequence[str] = ()
    stop_rule: Callable[[str], int | None] | None = None  # Where else to cut a text, if anywhere.
    most_tokens: int | None = None  # Lowers `max_new_tokens` for this request.
    continues: bool = False  # Whether the output goes on from the prompt's text, spaces and all.
    # Constrained decoding: from the output so far, `[vocab]`, true for the ids that may follow.
    allows: Callable[[Sequence[int]], np.ndarray] | None = None

    @property
    def reads_text(self) -> bool:
        return bool(self.stop_strings or self.stop_rule)

    def text_of(self, model: Model, ids: Sequence[int]) -> str:
        tokenizer = model.tokenizer
        return tokenizer.decode_continuation(ids) if self.continues else tokenizer.decode(ids)


def key_of(name: str) -> int:
    """A request's key from its example's id, so that `--limit` changes no example's samples."""
    return zlib.crc32(ascii(name).encode())


def keys_of(prompts: Sequence[str]) -> list[int]:
    """A key for each prompt. One that is repeated gets another, and so other samples."""
    keys: dict[int, None] = {}
    for key in map(key_of, prompts):
        while key in keys:
            key = key_of(f"{key} {len(keys)}")
        keys[key] = None
    return list(keys)


class Output(NamedTuple):
    """`ids` run through what ended the output. `text` has neither a stop id nor a stop string."""

    ids: list[int]
    text: str
    ended_by: Literal["stop_id", "stop_string", "length"]


OnOutput = Callable[[int, int, Output], None]  # Hears the request's place and the sample's number.


class Engine:
    """Decodes from a model. Shapes are bucketed, so that new prompts seldom cause a compilation.

    Given the `prompt_lengths` of all its requests, it sizes the KV cache for the longest of those.
    Then any two calls with as many requests share one compilation, if they share as many ids.
    """

    def __init__(
        self,
        model: Model,
        settings: DecodingSettings,
        seed: int = 0,
        prompt_lengths: Sequence[int] = (),
    ) -> None:
        self.model, self.settings = model, settings
        self._known_room = 32 * math.ceil(max(prompt_lengths, default=0) / 32)
        vocab, self._size = model.generator.vocab_size, model.generator.count_params()
        allowed = allowed_ids(model)
        if outside := [index for index in settings.banned_ids if index >= vocab]:
            raise InputError(f"--banned-ids: {outside[0]} is not an id; the model has {vocab}.")
        allowed[list(settings.banned_ids)] = False
        if allowed.sum() < settings.num_beams:
            raise InputError(
                f"--banned-ids leaves only {allowed.sum()} ids to generate; ban fewer."
            )
        self.allowed, self.seed, self._footprint = allowed, seed, Footprint.of(model.generator)
        self.loop = Loop(model.generator, settings, model.stop_ids, allowed)

    def generate(
        self, requests: Sequence[Request], on_output: OnOutput = lambda *_: None
    ) -> list[list[Output]]:
        """`num_samples` outputs for each request. Beams come best first."""
        weights, outputs = self.loop.weights(), dict[Job, Output]()
        shared = self._shared_ids(requests)
        room = _prefix_room(len(shared))
        prefix = prefilled(self.loop, weights, shared, room) if shared else None
        for group in self._similar_lengths(requests, len(shared)):
            chosen = [requests[index] for index in group]
            for job, output in self._decode(weights, chosen, prefix, len(shared)):
                outputs[Job(group[job.request], job.sample)] = output
                on_output(group[job.request], job.sample, output)
        return [
            [outputs[Job(request, sample)] for sample in range(self.settings.num_samples)]
            for request in range(len(requests))
        ]

    def _shared_ids(self, requests: Sequence[Request]) -> list[int]:
        """What all prompts begin with, if prefilling that only once repays compiling for it."""
        if not (requests and self.model.generator.shares_prefixes):
            return []
        contexts = [list(request.prompt[:-1]) for request in requests]
        first, last = min(contexts), max(contexts)
        shared = first[: next((i for i, one in enumerate(first) if one != last[i]), len(first))]
        saved = (len(requests) - 1) * len(shared) * self._size
        return shared if len(shared) >= _LEAST_PREFIX and saved >= _WORK_IN_A_COMPILE else []

    def _similar_lengths(self, requests: Sequence[Request], shared: int) -> Iterator[list[int]]:
        """Groups requests by length, since every row's KV cache is as long as the longest."""
        lengths = np.array([self._room_for(len(request.prompt), shared) for request in requests])
        left = np.arange(len(requests))
        while len(left):
            cuts = np.unique(lengths[left])
            shorter = np.array([(lengths[left] <= cut).sum() for cut in cuts])
            saved = self.settings.num_samples * shorter * (cuts[-1] - cuts)
            worth_it = saved.max() > _ROWS_IN_A_COMPILE * (cuts[-1] + self.settings.max_new_tokens)
            chosen = lengths[left] <= cuts[saved.argmax() if worth_it else -1]
            yield left[chosen].tolist()
            left = left[~chosen]

    def _decode(
        self, weights: Weights, requests: Sequence[Request], prefix: State, shared: int
    ) -> Iterator[tuple[Job, Output]]:
        """Outputs as they end. `prefix` holds the first `shared` ids of every prompt."""
        generator, settings = self.model.generator, self.settings
        examples = [generator.example(request.prompt[shared:]) for request in requests]
        beams, new_tokens = settings.num_beams, settings.max_new_tokens
        samples = 1 if beams > 1 else settings.num_samples
        length = self._room_for(max(len(request.prompt) for request in requests), shared)
        slots = self._slots(len(requests) * samples, length + new_tokens)

        state = self.loop.empty_state(slots * beams, length, new_tokens)
        rows = Rows.idle(slots * beams, _prefix_room(shared) + length, new_tokens)
        waiting = PrefillQueue(self.loop, weights, prefix, examples, samples, slots, length)
        jobs: dict[int, Job] = {}
        steps = self._chunk(slots * beams) if len(requests) * samples > slots else _LONG_CHUNK
        if any(request.reads_text for request in requests):
            # A beam that has met a stop string must not go on.
            steps = 1 if beams > 1 else self._chunk(slots)
        is_constrained = any(request.allows for request in requests)
        allowed = np.ones((slots * beams, generator.vocab_size), bool) if is_constrained else None

        while True:
            free = [slot for slot in range(slots) if slot not in jobs]
            state, started = waiting.fill(state, free, beams)
            for slot, job in started.items():
                span = slice(slot * beams, (slot + 1) * beams)
                self._start(rows, span, requests[job.request], examples[job.request], job.sample)
            jobs |= started
            if not jobs:
                break
            if allowed is None:
                state, rows = self.loop.run(weights, state, rows, steps, prefix)
            else:
                for slot, job in jobs.items():
                    allows = requests[job.request].allows
                    for row in range(slot * beams, (slot + 1) * beams):
                        said = rows.tokens[row, : rows.lengths[row]].tolist()
                        allowed[row] = allows(said) if allows else True
                state, rows = self.loop.run(weights, state, rows, 1, prefix, allowed)
            rows = Rows(*map(np.array, jax.device_get(rows)))
            for slot, job in list(jobs.items()):
                group = range(slot * beams, (slot + 1) * beams)
                outputs = [self._ended(rows, row, requests[job.request]) for row in group]
                rows.done[group] = [output is not None for output in outputs]
                if all(outputs):
                    del jobs[slot]
                    for rank, output in enumerate(filter(None, outputs[: settings.num_samples])):
                        yield Job(job.request, job.sample + rank), output

    def _chunk(self, rows: int) -> int:
        """Steps between two looks at the rows. A finished row idles for half of them."""
        slow = math.ceil(_WORK_IN_A_CHUNK / (rows * self._size))
        return min(slow, _CHUNK) if platform() == "cpu" else _CHUNK

    def _slots(self, jobs: int, length: int) -> int:
        """How many jobs of `length` tokens run at once. Each device gets the same number."""
        devices, beams = device_count(), self.settings.num_beams
        fitting = devices * self._footprint.most_rows(length, device_bytes())
        rows = min(default_rows(jobs * beams), fitting)
        most = max(1, (self.settings.decode_batch_size or rows) // beams)
        return devices * math.ceil(min(_bucket(jobs), most) / devices)

    def _room_for(self, length: int, shared: int) -> int:
        """The context length of a state that holds a prompt of `length`, less its shared ids."""
        if self._known_room and not shared:
            return self._known_room
        return _bucket(max((self._known_room or length) - shared, _LEAST_ROOM))

    def _start(
        self, rows: Rows, span: slice, request: Request, example: Example, sample: int
    ) -> None:
        generator, limit = self.model.generator, self.settings.max_new_tokens
        limit = min(limit, request.most_tokens or limit)
        if generator.max_positions:
            limit = min(limit, generator.max_positions - len(request.prompt))
        if len(request.start) >= limit:
            raise InputError(
                f"A prompt of {len(request.prompt)} tokens and a beginning of {len(request.start)} "
                "leave no room for an output. Shorten them, or raise --max-new-tokens."
            )
        seen = [example.first] if generator.is_encoder_decoder else request.prompt
        rows.last[span], rows.lengths[span], rows.done[span] = example.first, 0, False
        rows.forced[span], rows.limits[span] = len(request.start), limit
        rows.tokens[span, : len(request.start)] = request.start
        rows.keys[span] = self.seed, request.key, sample
        rows.history[span] = -1
        rows.history[span, : len(seen)] = seen
        rows.totals[span] = -np.inf  # All beams start alike, so only the first may branch.
        rows.totals[span.start] = 0

    def _ended(self, rows: Rows, row: int, request: Request) -> Output | None:
        """A row's output, or None while it is still decoding."""
        ids = rows.tokens[row, : rows.lengths[row]].tolist()
        return ended(self.model, request, ids, rows.done[row])


def allowed_ids(model: Model) -> np.ndarray:
    """`[vocab]`, false for the embedding's spare rows, which stand for no text."""
    return np.arange(model.generator.vocab_size) < model.tokenizer.vocab_size


def ended(model: Model, request: Request, ids: list[int], is_done: bool) -> Output | None:
    """The output, if `ids` have met a stop string or if no more will come."""
    if not is_done and not request.reads_text:
        return None
    decode = functools.partial(request.text_of, model)
    by_id = len(ids) > len(request.start) and ids[-1] in model.stop_ids
    said = ids[:-1] if by_id else ids
    skip = len(decode(request.start))

    def stops(count: int) -> list[int]:
        text = decode(said[:count])
        found = [text.find(stop, skip) for stop in request.stop_strings]
        ruled = request.stop_rule(text) if request.stop_rule else None
        return [at for at in (*found, ruled) if at is not None and at >= 0]

    if stops(len(said)):
        # The chunk may have run past the stop, and how far must not matter.
        count = bisect.bisect(range(len(said)), False, key=lambda count: bool(stops(count)))
        return Output(ids[:count], decode(ids[:count])[: min(stops(count))], "stop_string")
    return Output(ids, decode(said), "stop_id" if by_id else "length") if is_done else None


def default_rows(outputs: int) -> int:
    """More rows share the reading of the weights, but idle for longer as the last jobs end."""
    on_cpu = 32 if outputs >= 128 else 16
    return on_cpu if platform() == "cpu" else 64 * device_count()


def _prefix_room(length: int) -> int:
    """Finer than `_bucket`, since every step reads all of it and a data set has only one."""
    return _LEAST_ROOM * math.ceil(length / _LEAST_ROOM)


def _bucket(size: int) -> int:
    """Rounds up to a power of two, or to one and a half times a power of two.

    >>> [_bucket(size) for size in (1, 3, 5, 64, 65, 97, 300)]
    [1, 3, 6, 64, 96, 128, 384]
    """
    step = 1 << max(0, (size - 1).bit_length() - 2)
    return step * math.ceil(size / step)
