"""A model as a policy: it encodes prompts, keeps them to their budget, and decodes."""

import dataclasses
import functools
import logging
from collections.abc import Sequence

from kcode.console import progress_bar
from kcode.decoding.engine import Engine, Output, Request, key_of
from kcode.decoding.holes import prompt_room
from kcode.decoding.settings import DecodingSettings
from kcode.environments.episode import Prompt, Task, Turn
from kcode.errors import InputError
from kcode.judging.protocols import listed
from kcode.models.language_model import LanguageModel
from kcode.rollouts.rollout import OnTurn

logger = logging.getLogger(__name__)

_PREFIX_SHARE = 0.7  # Of the budget, where the code after the output is read too.


@dataclasses.dataclass(frozen=True)
class Budget:
    """The most tokens in a prompt, and what sets that.

    >>> str(Budget(512).within(positions=600, new_tokens=256))
    "344 tokens (the model's limit)"
    """

    tokens: int
    cause: str = "--max-prompt-tokens"

    def within(self, positions: int | None, new_tokens: int) -> "Budget":
        room = prompt_room(positions, new_tokens, self.tokens)
        return self if self.tokens <= room else Budget(room, "the model's limit")

    def __str__(self) -> str:
        return f"{self.tokens} tokens ({self.cause})"


@dataclasses.dataclass(frozen=True)
class EnginePolicy:
    """Decodes with whatever weights the model has at the time.

    Attributes:
        decoding: its `stop` takes the place of a prompt's own stops.
        budget: a longer prompt is shortened. Without one, all are read whole.
        total_tokens: limits a prompt and its output together.
        prompt_lengths: of all that it will be asked, if known. Then it compiles only once.
        shortens: if false, a prompt over the budget is refused instead.
    """

    model: LanguageModel
    decoding: DecodingSettings
    seed: int
    budget: Budget | None = None
    total_tokens: int | None = None
    prompt_lengths: Sequence[int] = ()
    shortens: bool = True

    @classmethod
    def budgeted(
        cls,
        model: LanguageModel,
        decoding: DecodingSettings,
        seed: int,
        budget: Budget,
        total_tokens: int | None = None,
        shortens: bool = True,
    ) -> "EnginePolicy":
        """With `budget` lowered to what the model has room for."""
        budget = budget.within(model.generator.max_positions, decoding.max_new_tokens)
        return cls(model, decoding, seed, budget, total_tokens, shortens=shortens)

    def __post_init__(self) -> None:
        _ = self.engine  # It refuses bad settings.

    @functools.cached_property
    def engine(self) -> Engine:
        return Engine(self.model, self.decoding, self.seed, self.prompt_lengths)

    def encode(self, task: Task, prompt: Prompt) -> list[int]:
        """The ids of a whole prompt, which may be over the budget unless it is elastic."""
        try:
            if prompt.is_elastic and self.budget:
                return self._filling(prompt, self.budget.tokens)
            return self._ids(prompt, prompt.text)
        except InputError as error:
            raise InputError(f"{task.place}: {error}") from None

    def fits(self, ids: Sequence[int]) -> bool:
        return self.budget is None or len(ids) <= self.budget.tokens

    def write(
        self,
        tasks: Sequence[Task],
        prompts: Sequence[Prompt],
        keys: Sequence[int] | None = None,
        on_turn: OnTurn = lambda *_: None,
    ) -> list[list[Turn]]:
        prompts, requests, long = list(prompts), [], dict[int, str]()
        keys = [key_of(task.id) for task in tasks] if keys is None else keys
        for place, (task, prompt, key) in enumerate(zip(tasks, prompts, keys, strict=True)):
            if not self.fits(ids := self.encode(task, prompt)):
                (prompts[place], ids), long[place] = self._shortened(task, prompt, ids), task.id
            requests.append(self._request(prompt, ids, key))
        if long:
            logger.warning(
                "%d of %d prompts are over %s, and were shortened (%s).",
                *(len(long), len(tasks), self.budget, listed(list(long.values()))),
            )

        def turn(place: int, output: Output) -> Turn:
            return Turn(prompts[place], requests[place].prompt, *output, place in long)

        def hear(place: int, sample: int, output: Output) -> None:
            advance()
            on_turn(place, sample, turn(place, output))

        with progress_bar("writing", len(requests) * self.decoding.num_samples) as advance:
            written = self.engine.generate(requests, hear)
        return [[turn(place, one) for one in written[place]] for place in range(len(requests))]

    def _ids(self, prompt: Prompt, text: str) -> list[int]:
        if prompt.chat:
            return self.model.chat.prompt(text, prompt.opening)
        return self.model.encode_prompt(text)

    def _filling(self, prompt: Prompt, room: int) -> list[int]:
        """The ids of as much of an elastic prompt as there is room for."""
        assert prompt.shorten is not None
        suffix = prompt.suffix if self.model.sentinels else None
        most = room if suffix is None else int(room * _PREFIX_SHARE)
        text = prompt.shorten(lambda text: len(self._ids(prompt, text)) <= most)
        if suffix is None:
            return self._ids(prompt, text)
        return self.model.encode_infill(text, suffix, room, prompt.path)

    def _request(self, prompt: Prompt, ids: list[int], key: int) -> Request:
        return Request(
            ids,
            key,
            start=self.model.encode_start(prompt.start) if prompt.start else (),
            stop_strings=self.decoding.stop or prompt.stops,
            stop_rule=None if self.decoding.stop else prompt.stop_rule,
            most_tokens=self.total_tokens and max(1, self.total_tokens - len(ids)),
            continues=bool(prompt.opening),
        )

    def _shortened(self, task: Task, prompt: Prompt, ids: list[int]) -> tuple[Prompt, list[int]]:
        """A prompt's text is shortened, or else its ids are cut. Those that frame it stay."""

        def encoded(text: str) -> list[int]:
            return self.encode(task, dataclasses.replace(prompt, text=text))

        assert self.budget is not None
        if not self.shortens:
            raise InputError(
                f"{task.place}: the model would read {len(ids)} tokens, and the limit is "
                f"{self.budget}. Shorten it, or give it in smaller parts."
            )
        if prompt.shorten:
            text = prompt.shorten(lambda text: self.fits(encoded(text)))
            return dataclasses.replace(prompt, text=text), encoded(text)
        if prompt.keeps == "start":
            return prompt, [*ids[: self.budget.tokens - 1], ids[-1]]
        prefix = list(self.model.tokenizer.prefix_ids)
        return prompt, prefix + ids[len(prefix) - self.budget.tokens :]
