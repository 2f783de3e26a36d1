"""A model that translates one-line programs in one direction."""

import dataclasses
import logging
from collections.abc import Sequence

from kcode.console import progress_bar
from kcode.data.batch import Example
from kcode.decoding.engine import Engine, Request, key_of
from kcode.decoding.settings import DecodingSettings
from kcode.environments.translation.problem import LANGUAGES, Direction, Problem
from kcode.errors import InputError
from kcode.judging.rewards import Completion
from kcode.models.language_model import LanguageModel
from kcode.models.prompt_format import PromptFormat
from kcode.models.sources import Source
from kcode.tasks.translate.compat import baseline_direction
from kcode.tasks.translate.loading import banned_ids

logger = logging.getLogger(__name__)

_DIRECTIONS = Direction(*LANGUAGES), Direction(*reversed(LANGUAGES))


def trained_direction(source: Source) -> Direction | None:
    """The way that a model translates, if its template or a baseline folder's name says."""
    prompt = PromptFormat.load(source)
    for direction in _DIRECTIONS:
        if prompt and prompt.template.rstrip() == f"{{{direction.source}}}":
            return direction
    return baseline_direction(source)


def check_direction(source: Source, direction: Direction) -> None:
    """Refuses a model that was trained the other way."""
    if (own := trained_direction(source)) not in (None, direction):
        raise InputError(
            f"{source.name} translates {own}, and this asks for {direction}. Give a model for "
            f"that direction, which `train --src-lang={direction.source}` makes."
        )


class Translator:
    """Prompts a model, and decodes with whatever weights it has at the time."""

    def __init__(
        self,
        model: LanguageModel,
        direction: Direction,
        max_source_tokens: int,
        decoding: DecodingSettings,
        seed: int,
    ) -> None:
        # A one-line program has no line break, so one can part a causal model's two programs.
        self._end = "" if model.generator.is_encoder_decoder else "\n"
        self._stops = tuple(self._end)
        model.prompt = PromptFormat(f"{{{direction.source}}}{self._end}", self._stops)
        self.model, self.limit = model, max_source_tokens
        if positions := model.generator.max_positions:
            self.limit = min(self.limit, max(positions - decoding.max_new_tokens, positions // 2))
        banned = (*decoding.banned_ids, *banned_ids(model, direction.target))
        self.decoding = dataclasses.replace(decoding, banned_ids=banned)
        # Rollouts must not depend on a flag that may change on a used folder.
        self.rollout_decoding = DecodingSettings(
            banned_ids=banned_ids(model, direction.target),
            decode_batch_size=decoding.decode_batch_size,
        )
        self._engine = Engine(model, self.decoding, seed)

    def request(self, problem: Problem) -> Request:
        """Its prompt is whole, and so may be over `limit`."""
        try:
            prompt = self.model.encode_prompt(problem.source + self._end)
        except InputError as error:
            raise InputError(f"Program {problem.id}: {error}") from None
        return Request(prompt, key_of(problem.id), stop_strings=self._stops)

    def examples(self, problems: Sequence[Problem], most_target: int, split: str) -> list[Example]:
        """The pairs that are within the limits. A cut translation would teach broken programs."""
        generator, pairs = self.model.generator, [p for p in problems if p.reference]
        positions, examples = generator.max_positions or self.limit + most_target, []
        for problem in pairs:
            prompt = self.request(problem).prompt
            target = self.model.encode_target(problem.reference)
            room = min(most_target, positions - len(prompt))
            if len(prompt) <= self.limit and len(target) <= room:
                examples.append(generator.example(prompt, target))
        limits = f"{self.limit} + {most_target} tokens (--max-source-tokens, --max-target-tokens)"
        if pairs and not examples:
            raise InputError(f"Every {split} pair is longer than {limits}; raise the limits.")
        if too_long := len(pairs) - len(examples):
            logger.warning(
                "%d of %d %s pairs are longer than %s, and are left out.",
                *(too_long, len(pairs), split, limits),
            )
        return examples

    def translate(self, problems: Sequence[Problem]) -> list[Completion]:
        """`num_samples` translations of each problem, in order. A long source is cut."""
        requests = [self.request(problem) for problem in problems]
        if cut := sum(len(request.prompt) > self.limit for request in requests):
            logger.warning(
                "%d of %d programs are over %d tokens (--max-source-tokens), and were cut.",
                *(cut, len(requests), self.limit),
            )
        requests = [
            dataclasses.replace(
                request,
                prompt=[*request.prompt[:-1][: self.limit - 1], request.prompt[-1]],
                stop_strings=self.decoding.stop or request.stop_strings,
            )
            for request in requests
        ]
        with progress_bar("translating", len(requests) * self.decoding.num_samples) as advance:
            written = self._engine.generate(requests, advance)
        return [
            Completion(output.text.strip(), output.ended_by != "length")
            for outputs in written
            for output in outputs
        ]
