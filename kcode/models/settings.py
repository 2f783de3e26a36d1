"""Which model to load, and how it computes."""

from kcode.config.settings import Settings, flag, setting
from kcode.errors import InputError


class ModelSettings(Settings):
    """Model."""

    # These three are free because a run compares the contents, so that a folder may move.
    model: str | None = setting(
        None,
        "A hub name, a Hugging Face folder, a run, a KerasHub preset, scratch-t5 or scratch-llama.",
        sticky=True,
    )
    revision: str | None = setting(None, "The hub branch, tag or commit to load.", sticky=True)
    tokenizer: str | None = setting(
        None,
        "A hub name or a folder in place of the model's own, or `train` to learn one.",
        sticky=True,
    )
    vocab_size: int = setting(
        1024, "The size of a tokenizer trained on the data.", at_least=300, at_most=2**20
    )
    precision: str = setting(
        "float32",
        "The type that matrix products take. Sums, and weights that are trained, stay float32.",
        choices=("float32", "bfloat16"),
    )
    frozen_weights: str = setting(
        "float32",
        "How matrices are held under LoRA, or where none is trained. It follows --precision.",
        choices=("float32", "bfloat16", "int8", "nf4"),
    )
    fp16: bool = setting(False, "Stands for --precision bfloat16.", free=True)


class LoraSettings(Settings):
    """LoRA."""

    lora_rank: int = setting(
        0, "The adapters' rank; 0 trains all weights instead.", at_least=0, at_most=4096
    )
    lora_alpha: float | None = setting(
        None, "An adapter's output is scaled by alpha / rank. Default: twice the rank.", above=0
    )
    lora_dropout: float = setting(0.0, "Dropout on an adapter's input.", at_least=0, below=1)
    lora_targets: tuple[str, ...] = setting(
        ("all-linear",),
        "The projections to adapt, by the ends of their names, such as q_proj,v_proj or q,v.",
    )

    def refuse_if_unused(self) -> None:
        """Call this once the rank is settled, since its default depends on the model."""
        plain = LoraSettings().flat()
        for name, value in self.flat().items():
            if not self.lora_rank and value != plain[name]:
                shown = ",".join(value) if isinstance(value, list) else value
                raise InputError(
                    f"{flag(name)}={shown} does nothing while all weights are trained; "
                    "add --lora-rank, such as 16."
                )
