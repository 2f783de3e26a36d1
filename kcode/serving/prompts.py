"""Turns the bodies of requests into the engine's requests, with the ids that `generate` gives."""

import re
import time
from collections.abc import Callable, Iterable, Sequence

from kcode.decoding.engine import Request, key_of, keys_of
from kcode.decoding.holes import Asked, prompt_room
from kcode.models.language_model import LanguageModel
from kcode.serving.bodies import MOST_OUTPUTS, ChatBody, CompletionBody, InfillBody
from kcode.serving.errors import Refusal

OUTPUT_ROOM = 512  # Tokens, which the default context has beside the longest prompt.


class Prompts:
    """A prompt with a suffix is cut to fit the `context`. Any other that is too long is refused."""

    def __init__(self, model: LanguageModel, context: int) -> None:
        self._model, self._context = model, context

    def completion(self, body: CompletionBody) -> list[Asked]:
        is_one = isinstance(body.prompt, str) or isinstance(body.prompt[0], int)
        prompts: list = [body.prompt] if is_one else list(body.prompt)
        if len(prompts) * body.n > MOST_OUTPUTS:
            raise Refusal(f"A request may ask for {MOST_OUTPUTS} outputs in all.", param="n")
        if body.best_of not in (None, 1, body.n):
            raise Refusal("kcode does not support best_of; use n.", param="best_of")
        if body.echo and body.suffix:
            raise Refusal("echo cannot go with a suffix.", param="echo")
        asked = []
        for prompt, key in zip(prompts, keys_of(list(map(str, prompts))), strict=True):
            ids, overlap = self._completed(prompt, body.suffix, body.max_tokens)
            most = self._most(ids, body.max_tokens, "prompt")
            asked.append(Asked(Request(ids, key, (), body.stops, None, most, True), overlap))
        return asked

    def chat(self, body: ChatBody) -> list[Asked]:
        if not self._model.tokenizer.chat_template:
            raise Refusal("The model has no chat template; use /v1/completions.", param="messages")
        messages = [message.pair() for message in body.messages]
        ids = self._model.chat.conversation(messages)
        most = self._most(ids, body.max_tokens, "messages")
        return [Asked(Request(ids, key_of(messages[-1][1]), (), body.stops, most_tokens=most))]

    def infill(self, body: InfillBody) -> list[Asked]:
        prefix, limit = body.input_prefix + body.prompt, body.n_predict
        related = [(extra.filename, extra.text) for extra in body.input_extra]
        ids, overlap = self._with_hole(prefix, body.input_suffix, limit, related)
        most = self._most(ids, limit, "input_prefix")
        rule = _line_rule(body.n_indent, body.t_max_predict_ms / 1000)
        return [Asked(Request(ids, key_of(prefix), (), body.stops, rule, most, True), overlap)]

    def _completed(
        self, prompt: str | list[int], suffix: str | None, most: int
    ) -> tuple[list[int], str]:
        if not isinstance(prompt, str):
            if suffix:
                raise Refusal("With a suffix, the prompt must be text.", param="prompt")
            return prompt, ""
        if suffix or (suffix is not None and self._model.sentinels):
            return self._with_hole(prompt, suffix, most)
        return self._model.encode_prompt(prompt), ""

    def _with_hole(
        self, prefix: str, suffix: str, most: int, related: Sequence[tuple[str, str]] = ()
    ) -> tuple[list[int], str]:
        """The ids, and the overlap. Short outputs are all left one room, so as to be cut alike."""
        model, context = self._model, self._context
        is_exact = most > 0 and context == model.generator.max_positions
        room = prompt_room(context, most if is_exact else max(most, OUTPUT_ROOM), context)
        overlap = model.infill_overlap(prefix)
        return model.encode_infill(prefix.removesuffix(overlap), suffix, room, "", related), overlap

    def _most(self, ids: list[int], asked: int, param: str) -> int:
        """An output ends where the context does. A negative number asks for all of that."""
        if not ids:
            raise Refusal("The model's chat template makes nothing of these.", param=param)
        check_ids(self._model, ids, param)
        if (room := self._context - len(ids)) < 1:
            raise Refusal(
                f"This model's maximum context length is {self._context} tokens, and the prompt "
                f"has {len(ids)}. Shorten it, or raise the server's --context.",
                param=param,
                code="context_length_exceeded",
            )
        return room if asked < 0 else min(asked, room)


def check_ids(model: LanguageModel, ids: Iterable[int], param: str) -> None:
    """Some tokenizers have more ids than their models have rows, and some fewer."""
    vocab = min(model.tokenizer.vocab_size, model.generator.vocab_size)
    if not all(0 <= index < vocab for index in ids):
        raise Refusal(f"Ids go from 0 to {vocab - 1}.", param=param)


def _line_rule(indent: int, seconds: float) -> Callable[[str], int | None] | None:
    r"""Ends a text before a line with less `indent`, or at a line's end after so many `seconds`.

    >>> _line_rule(4, 0)("f()\n\n    g()\n  h()")
    12
    """
    dedented = re.compile(rf"\n[ \t]{{0,{indent - 1}}}\S") if indent else None
    deadline, in_time = None, 0

    def end(text: str) -> int | None:
        nonlocal deadline, in_time
        deadline = deadline or time.monotonic() + seconds  # From the first id.
        if seconds <= 0 or time.monotonic() < deadline:
            in_time = max(in_time, len(text))
        line = dedented and dedented.search(text)
        ends = line.start() if line else -1, text.find("\n", in_time)
        return min((at for at in ends if at >= 0), default=None)

    return end if indent or seconds > 0 else None
