"""The replies of each API, whole and as streamed events."""

import time
import uuid
from collections.abc import Sequence
from typing import Any, ClassVar

from kcode.decoding.scheduler import Generation
from kcode.serving.service import Piece

Json = dict[str, Any]


class Completions:
    """OpenAI's `/v1/completions`. Each output begins with its `openings`, if there are any."""

    kinds: ClassVar[tuple[str, str, str]] = "cmpl", "text_completion", "text_completion"
    last_event: ClassVar[str | None] = "[DONE]"

    def __init__(self, model: str, openings: Sequence[str] = ()) -> None:
        self._model, self._unopened = model, dict(enumerate(openings))
        self._id, self._created = f"{self.kinds[0]}-{uuid.uuid4().hex}", int(time.time())

    def whole(self, outputs: Sequence[Piece]) -> Json | list[Json]:
        choices = [self._choice(one, False) for one in outputs]
        return self._envelope(self.kinds[1], choices) | {"usage": _usage(outputs)}

    def event(self, piece: Piece) -> Json:
        return self._envelope(self.kinds[2], [self._choice(piece, True)])

    def usage_event(self, outputs: Sequence[Piece]) -> Json:
        return self._envelope(self.kinds[2], []) | {"usage": _usage(outputs)}

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        head = {"id": self._id, "object": kind, "created": self._created}
        return head | {"model": self._model, "choices": choices}

    def _choice(self, piece: Piece, is_streamed: bool) -> Json:
        output = piece.generation.output if piece.is_last else None
        reason = output and ("length" if output.ended_by == "length" else "stop")
        said = self._said(piece, is_streamed)
        return {"index": piece.number, **said, "logprobs": None, "finish_reason": reason}

    def _said(self, piece: Piece, is_streamed: bool) -> Json:
        return {"text": self._unopened.pop(piece.number, "") + piece.text}


class ChatCompletions(Completions):
    kinds = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._begun = set[int]()

    def _said(self, piece: Piece, is_streamed: bool) -> Json:
        role = {} if piece.number in self._begun else {"role": "assistant"}
        self._begun.add(piece.number)
        return {"delta" if is_streamed else "message": role | {"content": piece.text}}


class Infill(Completions):
    """llama.cpp's `/infill`. Several outputs are a list."""

    last_event = None

    def whole(self, outputs: Sequence[Piece]) -> Json | list[Json]:
        return list(map(self.event, outputs)) if outputs[1:] else self.event(outputs[0])

    def event(self, piece: Piece) -> Json:
        one = piece.generation
        event = {"index": piece.number, "content": piece.text, "stop": piece.is_last}
        if not (piece.is_last and one.output):
            return event
        kinds = {"stop_id": "eos", "stop_string": "word", "length": "limit"}
        event |= {"model": self._model, "stop_type": kinds[one.output.ended_by]}
        counts = {"tokens_evaluated": len(one.request.prompt), "tokens_cached": one.reused}
        return event | counts | {"tokens_predicted": len(one.output.ids)}


def _usage(outputs: Sequence[Piece]) -> Json:
    """A prompt counts once, however many samples it has."""
    generations: list[Generation] = [piece.generation for piece in outputs]
    firsts = [one for one in generations if one.sample == 0]
    read = sum(len(one.request.prompt) for one in firsts)
    written = sum(len(one.output.ids) for one in generations if one.output)
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": sum(one.reused for one in firsts)},
    }
