"""Has a model write programs for tasks."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kcode.console import progress_bar
from kcode.decoding.engine import Engine, Output, Request, key_of
from kcode.decoding.settings import DecodingSettings
from kcode.environments.python import prompts
from kcode.judging.extraction import extract_code
from kcode.judging.rewards import Completion
from kcode.models.language_model import LanguageModel
from kcode.models.prompt_format import PromptFormat
from kcode.tasks.mbpp.judge import Sample, listed
from kcode.tasks.mbpp.task import Task

logger = logging.getLogger(__name__)


class Plan(NamedTuple):
    """A task's request, and what its prompt already holds of the program."""

    task: Task
    request: Request
    opening: str
    is_shortened: bool
    is_chat: bool

    def program(self, output: Output) -> Completion:
        text, ended = self.opening + output.text, output.ended_by != "length"
        return extract_code(text, ended) if self.is_chat else Completion(text, ended)


class Solver:
    """Prompts a model, and decodes with whatever weights it has at the time.

    `total_tokens` limits a prompt and its output together.
    """

    def __init__(
        self,
        model: LanguageModel,
        prompt: PromptFormat,
        max_prompt_tokens: int,
        decoding: DecodingSettings,
        seed: int,
        total_tokens: int | None = None,
    ) -> None:
        self._encode = model.chat.prompt if prompt.chat else model.encode_prompt
        self._total_tokens = total_tokens
        self._model, self.prompt, self._decoding = model, prompt, decoding
        self._engine = Engine(model, decoding, seed)
        self._limit = max_prompt_tokens
        if positions := model.generator.max_positions:
            self._limit = min(self._limit, max(positions - decoding.max_new_tokens, positions // 2))
        cause = "--max-prompt-tokens" if self._limit == max_prompt_tokens else "the model's limit"
        self.limit_text = f"{self._limit} tokens ({cause})"

    def solve(
        self,
        tasks: Sequence[Task],
        fields_of: Callable[[Task], Mapping[str, str]] = prompts.fields_of,
    ) -> list[Sample]:
        """`num_samples` programs for each task, in order."""
        plans = [self.plan(task, fields_of(task)) for task in tasks]
        if long := [plan.task for plan in plans if plan.is_shortened]:
            logger.warning(
                "%d of %d prompts are over %s, and were shortened (%s).",
                *(len(long), len(tasks), self.limit_text, listed(long)),
            )
        return self.write(plans)

    def plan(self, task: Task, fields: Mapping[str, str], start: str = "") -> Plan:
        """How to ask for a program. It will begin with `start`, if the prompt does not open it."""
        encode, template, chat = self._encode, self.prompt.template, self.prompt.chat
        text, opening = prompts.render(template, fields), prompts.opening(self.prompt, fields)
        if chat and start:
            opening = f"```python\n{start}"
            encode = functools.partial(self._model.chat.prompt, reply_start=opening)
        ids = encode(text)
        if too_long := len(ids) > self._limit:
            text = prompts.shortened(template, fields, lambda s: len(encode(s)) <= self._limit)
            ids = encode(text)
        is_opened = bool(opening) and not chat
        stops = self._decoding.stop or prompts.stop_strings(self.prompt, task, is_opened)
        request = Request(
            ids,
            key=key_of(task.id),
            start=self._model.encode_start(start) if start and not opening else (),
            stop_strings=stops,
            most_tokens=self._total_tokens and max(1, self._total_tokens - len(ids)),
            continues=bool(opening),
        )
        return Plan(task, request, opening, too_long, chat)

    def write(self, plans: Sequence[Plan]) -> list[Sample]:
        with progress_bar("writing", len(plans) * self._decoding.num_samples) as advance:
            written = self._engine.generate([plan.request for plan in plans], advance)
        pairs = zip(plans, written, strict=True)
        return [_sample(plan, output) for plan, outputs in pairs for output in outputs]


def _sample(plan: Plan, output: Output) -> Sample:
    notes = {"ended_by": output.ended_by, "prompt_shortened": plan.is_shortened}
    reply = {"reply": plan.opening + output.text} if plan.is_chat else {}
    return Sample(plan.task, plan.program(output), notes | reply)
