"""The engine for requests that come and go: continuous batching, with a prefix cache and drafts.

`Engine` knows all of its requests, and so decodes in compiled chunks of steps. Here the host plans
each pass: an id for every row that is decoding, then parts of new prompts, then drafts in what room
is left. An output is that of `Engine` for the same request, settings and seed, up to rounding.
"""

import collections
import dataclasses
from collections.abc import Callable, Hashable

from kcode.decoding.cached_rows import CachedRows
from kcode.decoding.drafting import Draft, looked_up
from kcode.decoding.engine import Output, Request, allowed_ids, ended
from kcode.decoding.passes import DRAFTED, Choice, Passes, Sampling, Span
from kcode.models.decoder import Decoder
from kcode.models.language_model import LanguageModel

_PASS_COST = 8  # What a pass costs apart from its tokens, in tokens.
_NEAR = 64  # Ids, within which a new prompt may still follow an earlier output.
_LEAST_MATCH = 2  # A draft after a shorter match is seldom right, and gets only spare room.


@dataclasses.dataclass(eq=False)
class Generation:
    """One sample of one request. The prompt and `most_tokens` together must fit the context.

    Attributes:
        on_ids: is called whenever `ids` has grown, and once `output` is set.
        client: is the same for the outputs of one call, which then take turns with other calls'.
        is_cancelled: any thread may set it. The row is then freed before the next pass.
        reused: how many of the prompt's ids were in a KV cache already.
    """

    request: Request
    sampling: Sampling
    sample: int = 0
    on_ids: Callable[["Generation"], None] = lambda _: None
    client: Hashable = dataclasses.field(default_factory=object)
    is_cancelled: bool = False
    ids: list[int] = dataclasses.field(default_factory=list)
    output: Output | None = None
    reused: int = 0


@dataclasses.dataclass(eq=False)
class _Running:
    generation: Generation
    row: int
    text: list[int]  # The prompt, and the output so far.
    fed: int  # How much of that is in the KV cache.
    earlier: list[int]  # What followed the reused ids before: often the last keystroke's output.

    @property
    def pending(self) -> int:
        return len(self.text) - self.fed

    @property
    def left(self) -> int:
        return (self.generation.request.most_tokens or 0) - len(self.generation.ids)


class Scheduler:
    """Decodes `rows` generations at once, of up to `context` ids each. One thread calls it."""

    def __init__(self, model: LanguageModel, rows: int, context: int) -> None:
        assert isinstance(model.generator, Decoder)
        self._model, self._rows = model, CachedRows(rows, context)
        self.passes = Passes(model.generator, allowed_ids(model), rows, context)
        self.waiting: list[Generation] = []
        self._running: list[_Running] = []

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self._running)

    def step(self) -> None:
        """Runs one pass, if there is anything to do."""
        for one in [one for one in self._running if one.generation.is_cancelled]:
            self._release(one)
        self._admit()
        if not self._running:
            return
        size, plan = self._plan()
        spans, choices, at = [], [], 0
        for one, (count, guesses) in plan.items():
            spans.append(Span(one.row, one.fed, [*one.text[one.fed : one.fed + count], *guesses]))
            at += len(spans[-1].ids)
            choices += self._choices(one, guesses, at) if count == one.pending else []
        chosen = iter(self.passes.run(spans, choices, size))
        for one, (count, guesses) in plan.items():
            made = [next(chosen) for _ in range(len(guesses) + 1)] if count == one.pending else []
            self._advance(one, count, guesses, made)

    def _admit(self) -> None:
        """The client with the fewest rows goes first. The last row is kept for one with none."""
        self.waiting = [one for one in self.waiting if not one.is_cancelled]
        while self._rows.free:
            held = collections.Counter(one.generation.client for one in self._running)
            # A prompt's other samples wait until they can copy its KV cache.
            filling = [one.text for one in self._running if one.pending > 1]
            able = (one for one in self.waiting if one.request.prompt not in filling)
            generation = min(able, key=lambda one: held[one.client], default=None)
            if generation is None or (held[generation.client] and len(self._rows.free) == 1):
                return
            self.waiting.remove(generation)
            row, reused, source, earlier = self._rows.claim(prompt := generation.request.prompt)
            if source != row:
                self.passes.copy(source, row, reused)
            generation.reused = reused
            self._running.append(_Running(generation, row, list(prompt), reused, earlier))

    def _plan(self) -> tuple[int, dict[_Running, tuple[int, list[int]]]]:
        """A pass's size, and for each row in it how many pending ids it feeds, and its draft."""
        sizes, pending = self.passes.sizes, sum(one.pending for one in self._running)
        size = next((one for one in sizes if one >= pending), sizes[-1])
        smaller = max((one for one in sizes if one < size), default=0)
        if size - pending > smaller + _PASS_COST and smaller >= len(self._running):
            size = smaller  # A further pass costs less than the padding would.
        # The shortest go first, but a share is kept for the oldest, so that it cannot starve.
        counts = {(oldest := self._running[0]): min(oldest.pending, size // 4)}
        spare = size - counts[oldest]
        for one in sorted(self._running, key=lambda one: one.pending):
            if count := min(one.pending - counts.get(one, 0), spare):
                counts[one], spare = counts.get(one, 0) + count, spare - count
        ready = [one for one, count in counts.items() if count == one.pending]
        spare = min(spare, self.passes.most_choices - len(ready))
        drafts = {one: self._draft(one) for one in ready if spare or size == 1}
        if size == 1 and any(draft.matched >= _LEAST_MATCH for draft in drafts.values()):
            size, spare = DRAFTED, DRAFTED - 1
        plan = {one: (count, list[int]()) for one, count in counts.items()}
        for one in sorted(drafts, key=lambda one: -drafts[one].matched):
            plan[one] = counts[one], drafts[one].ids[:spare]
            spare -= len(plan[one][1])
        return size, plan

    def _draft(self, one: _Running) -> Draft:
        if (most := min(DRAFTED, one.left) - 1) < 1:
            return Draft([])
        if one.earlier:
            # A user who types what was suggested mostly stops inside a token, so ids won't match.
            tokenizer, new = self._model.tokenizer, one.text[one.generation.reused :]
            was, now = map(tokenizer.decode_continuation, (one.earlier[:_NEAR], new[:_NEAR]))
            rest = was[len(now) :] if was.startswith(now) else ""
            if rest and tokenizer.can_encode(rest):
                return Draft(tokenizer.encode(rest)[:most], matched=len(one.text))
        found = (looked_up(one.text, source, most) for source in (one.earlier, one.text))
        return max(found, key=lambda draft: draft.matched)

    def _choices(self, one: _Running, guesses: list[int], end: int) -> list[Choice]:
        """After the last pending id, and after each guess. The row's span ends before `end`."""
        own = one.generation
        key, first = (own.request.key, own.sample), end - 1 - len(guesses)
        return [
            Choice(first + count, own.sampling, key, own.request.prompt, own.ids + guesses[:count])
            for count in range(len(guesses) + 1)
        ]

    def _advance(self, one: _Running, count: int, guesses: list[int], made: list[int]) -> None:
        """Keeps the ids that were `made`, up to the first that is not the one guessed."""
        generation, new = one.generation, []
        for index, guess in zip(made[: one.left], [*guesses, None], strict=False):
            new.append(index)
            if index != guess or index in self._model.stop_ids:
                break
        one.fed += count + max(len(new) - 1, 0)
        self._rows.record(one.row, len(one.text), new, one.fed)
        one.text += new
        generation.ids += new
        if made:
            is_done = not one.left or new[-1] in self._model.stop_ids
            generation.output = ended(self._model, generation.request, generation.ids, is_done)
            if generation.output:
                self._release(one)
            generation.on_ids(generation)

    def _release(self, one: _Running) -> None:
        self._running.remove(one)
        self._rows.release(one.row)
