"""The flags of an endpoint, and those that it has no use for."""

from collections.abc import Mapping
from typing import Any

from kcode.config.settings import Settings, refuse_idle, setting
from kcode.decoding.settings import DecodingSettings
from kcode.rollouts.endpoint.address import KEY_VARIABLE, Address

CHAT_TOKENS = 2048  # For a reply. Servers refuse a limit that their context has no room for.

# The OpenAI API has none of these, and a server that lacks one ignores it without a word.
_ENGINE_ONLY = (
    *("top_k", "num_beams", "length_penalty", "repetition_penalty"),
    *("banned_ids", "decode_batch_size"),
)
# These choose, load or place a model, or count its tokens.
_LOCAL_ONLY = (
    *("preset", "revision", "tokenizer", "vocab_size", "precision", "fp16", "model_path"),
    *("device", "shard_weights", "tensor_parallel"),
    *("multi_host", "coordinator", "num_processes", "process_id"),
    *("max_prompt_tokens", "max_source_tokens", "part_tokens", "frozen_weights"),
)


class EndpointSettings(Settings):
    """An endpoint."""

    base_url: str | None = setting(
        None,
        "An OpenAI-compatible server to use as the model, such as http://localhost:8000/v1. "
        f"--model is then a name that it serves, and its key is read from {KEY_VARIABLE}.",
        free=True,
    )
    concurrency: int = setting(
        8, "Requests that it is sent at once.", at_least=1, at_most=1024, free=True
    )
    request_timeout: float = setting(
        600.0, "Seconds to wait for a reply before asking again.", above=0, at_most=86400, free=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base_url is not None:
            Address(self.base_url)  # It refuses a bad one.

    def flat(self) -> dict[str, Any]:
        return super().flat() | {"base_url": self.base_url and Address(self.base_url).shown}


def check_endpoint_flags(given: Mapping[str, Any]) -> None:
    if "base_url" not in given:
        refuse_idle(given, EndpointSettings.defaults(), "without --base-url")
        return
    inert = DecodingSettings().flat()  # A protocol spells these out, and lifts the prompt's limit.
    idle = [name for name in _ENGINE_ONLY if given.get(name) != inert[name]]
    idle += [n for n in _LOCAL_ONLY if n != "max_prompt_tokens" or "protocol" not in given]
    refuse_idle(given, idle, "with --base-url")
