"""The flags of decoding."""

from functools import partial

from kcode.config.settings import Settings, flag, setting
from kcode.errors import InputError

_sticky = partial(setting, sticky=True)


class DecodingSettings(Settings):
    """Decoding."""

    max_new_tokens: int = _sticky(256, "The most tokens in an output.", at_least=1, at_most=2**15)
    temperature: float = _sticky(
        0.0, "Samples at this temperature; 0 is greedy decoding.", at_least=0
    )
    top_k: int = _sticky(
        0, "Samples from the k likeliest tokens; 0 for all.", at_least=0, below=2**24
    )
    top_p: float = _sticky(
        1.0, "Nucleus sampling: the likeliest tokens that add up to p.", above=0, at_most=1
    )
    num_samples: int = _sticky(1, "Outputs for each prompt.", at_least=1, at_most=10**4)
    num_beams: int = _sticky(1, "The width of beam search.", at_least=1, at_most=256)
    length_penalty: float = _sticky(
        1.0, "Beams rank by log-probability over length to this power.", at_least=-5, at_most=5
    )
    repetition_penalty: float = _sticky(
        1.0, "Divides the logits of tokens already seen; 1 for none.", above=0
    )
    banned_ids: tuple[int, ...] = _sticky((), "Token ids that are never generated.", at_least=0)
    stop: tuple[str, ...] = _sticky(
        (),
        "Cuts an output at this string, in place of the prompt's own. May repeat.",
        separator=None,
    )
    decode_batch_size: int | None = setting(
        None,
        "Rows of continuous batching, each with a KV cache. Default: 16 or 32 on a CPU, and 64 for "
        "each accelerator, or as many as fit.",
        at_least=1,
        free=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if "" in self.stop:
            raise InputError("--stop is empty, which would cut every output; give a string.")
        if self.length_penalty != 1 and self.num_beams == 1:
            raise InputError("--length-penalty does nothing without beams; add --num-beams.")
        if self.temperature:
            if self.num_beams > 1:
                raise InputError(
                    f"--num-beams={self.num_beams} does not sample; drop it or --temperature."
                )
            return
        for name, inert in ("top_k", 0), ("top_p", 1):
            if getattr(self, name) != inert:
                raise InputError(
                    f"{flag(name)}={getattr(self, name)} does nothing in greedy decoding; "
                    "add --temperature, such as 0.8, to sample."
                )
        if self.num_samples > self.num_beams:
            raise InputError(
                f"--num-samples={self.num_samples} would repeat one output; add --temperature, "
                "such as 0.8, or at least as many --num-beams."
            )
