"""What requests may hold. A field that is not known is ignored, as editors send many."""

import secrets
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AliasChoices, Field, StrictInt

from kcode.decoding.passes import Sampling

MOST_OUTPUTS = 128  # Of one request.

Ids = Annotated[list[StrictInt], Field(min_length=1)]
Stop = Annotated[str, Field(max_length=1000)]
Unsupported = Annotated[Any, pydantic.AfterValidator(lambda value: _refuse(value))]


def _refuse(value: Any) -> None:
    if value is not False and value not in ("", "none", {"type": "text"}):
        raise ValueError("kcode does not support this")


class Part(pydantic.BaseModel, allow_inf_nan=False):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {name: value for name, value in data.items() if value not in (None, [])}


class StreamOptions(Part):
    include_usage: bool = False


class Body(Part):
    """How to decode. Beside OpenAI's names are those of llama.cpp and vLLM."""

    n: int = Field(1, ge=1, le=MOST_OUTPUTS, validation_alias=AliasChoices("n", "n_cmpl"))
    stop: Stop | Annotated[list[Stop], Field(max_length=64)] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    temperature: float = Field(1, ge=0, le=2)
    top_k: int = Field(0, ge=-1, lt=2**24)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = None
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    repetition_penalty: float = Field(
        1, ge=0.01, le=100, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}
    logprobs: Unsupported = None
    response_format: Unsupported = None
    grammar: Unsupported = None

    @property
    def stops(self) -> list[str]:
        return [one for one in ([self.stop] if isinstance(self.stop, str) else self.stop) if one]

    def sampling(self) -> Sampling:
        """llama.cpp's clients ask for a random seed with -1."""
        seed = secrets.randbits(32) if self.seed in (None, -1) else int(self.seed or 0) % 2**32
        shaping = self.temperature, max(self.top_k, 0), max(self.top_p, 1e-9)
        penalties = self.repetition_penalty, self.presence_penalty, self.frequency_penalty
        return Sampling(*shaping, seed, *penalties, self.logit_bias)


class CompletionBody(Body):
    prompt: (
        str
        | Ids
        | Annotated[list[str], Field(min_length=1)]
        | Annotated[list[Ids], Field(min_length=1)]
    )
    suffix: str | None = None
    max_tokens: int = Field(16, ge=-1)
    echo: bool = False
    best_of: int | None = None


class TextPart(Part):
    type: Literal["text"]
    text: str


class Message(Part):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]

    def pair(self) -> tuple[str, str]:
        parts = [self.content] if isinstance(self.content, str) else [p.text for p in self.content]
        return "system" if self.role == "developer" else self.role, "\n".join(parts)


class ChatBody(Body):
    messages: list[Message] = Field(min_length=1)
    max_tokens: int = Field(
        -1, ge=-1, validation_alias=AliasChoices("max_completion_tokens", "max_tokens")
    )
    tools: Unsupported = None
    functions: Unsupported = None


class Extra(Part):
    text: str
    filename: str = ""


class InfillBody(Body):
    input_prefix: str
    input_suffix: str
    prompt: str = ""  # The line up to the cursor, which goes after the prefix.
    input_extra: list[Extra] = []
    temperature: float = Field(0, ge=0, le=2)
    n_predict: int = Field(-1, ge=-1, validation_alias=AliasChoices("n_predict", "max_tokens"))
    n_indent: int = Field(0, ge=0, lt=2**16)  # It stops before a line that is indented less.
    t_max_predict_ms: float = Field(0, ge=-1)  # After so long, it stops at the next line's end.
