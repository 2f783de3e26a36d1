"""How outputs are chosen."""

from dataclasses import dataclass

from kcode.config.settings import Settings, flag, setting
from kcode.errors import InputError


@dataclass(frozen=True)
class DecodingSettings(Settings):
    """Decoding."""

    max_new_tokens: int = setting(
        256, "The most tokens in an output.", at_least=1, at_most=2**15, free=True, sticky=True
    )
    temperature: float = setting(
        0.0,
        "Samples at this temperature; 0 takes the likeliest token.",
        at_least=0,
        free=True,
        sticky=True,
    )
    top_k: int = setting(
        0,
        "Samples from the k likeliest tokens; 0 for all.",
        at_least=0,
        below=2**24,
        free=True,
        sticky=True,
    )
    top_p: float = setting(
        1.0,
        "Samples from the likeliest tokens that add up to p.",
        above=0,
        at_most=1,
        free=True,
        sticky=True,
    )
    num_samples: int = setting(
        1, "Outputs for each prompt.", at_least=1, at_most=10**4, free=True, sticky=True
    )
    num_beams: int = setting(
        1, "Searches with so many beams.", at_least=1, at_most=256, free=True, sticky=True
    )
    length_penalty: float = setting(
        1.0,
        "Beams rank by log-probability over length to this power.",
        at_least=-5,
        at_most=5,
        free=True,
        sticky=True,
    )
    repetition_penalty: float = setting(
        1.0,
        "Divides the logits of tokens already seen; 1 for none.",
        above=0,
        free=True,
        sticky=True,
    )
    banned_ids: tuple[int, ...] = setting(
        (), "Token ids that are never generated.", at_least=0, free=True, sticky=True
    )
    stop: tuple[str, ...] = setting(
        (),
        "Cuts an output at this string, in place of the prompt's own. May repeat.",
        free=True,
        sticky=True,
        separator=None,
    )
    decode_batch_size: int | None = setting(
        None,
        "Rows decoded at once. Default: 16 or 32 on a CPU, and 64 for each accelerator.",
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
