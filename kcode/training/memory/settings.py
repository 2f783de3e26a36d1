"""The flags of `kcode plan`, and the hardware that it knows."""

from typing import NamedTuple

from kcode.config.command import Verb
from kcode.config.settings import Settings, group, setting
from kcode.errors import InputError
from kcode.models.settings import LoraSettings, ModelSettings
from kcode.training.rl_settings import RlSettings

_JAXS_SHARE = 0.75  # Of a GPU's memory, unless XLA_PYTHON_CLIENT_MEM_FRACTION says otherwise.


class Hardware(NamedTuple):
    """A chip. The last three are a GPU's, for its compiler."""

    platform: str
    mebibytes: int
    capability: tuple[int, int] = (0, 0)
    cores: int = 0
    shared_kibibytes: int = 0  # The most that a block of threads may have.

    @property
    def usable_bytes(self) -> int:
        return int(self.mebibytes * 2**20 * (_JAXS_SHARE if self.platform == "gpu" else 1))


HARDWARE = {
    "t4": Hardware("gpu", 15_095, (7, 5), 40, 64),
    "l4": Hardware("gpu", 22_690, (8, 9), 58, 99),
    "a100": Hardware("gpu", 40_500, (8, 0), 108, 163),
    "a100-80gb": Hardware("gpu", 81_150, (8, 0), 108, 163),
    "h100": Hardware("gpu", 81_040, (9, 0), 132, 227),
    "h200": Hardware("gpu", 143_150, (9, 0), 132, 227),
    "tpu-v4": Hardware("tpu", 31_488),
    "tpu-v5e": Hardware("tpu", 16_128),
    "tpu-v5p": Hardware("tpu", 97_280),
    "tpu-v6e": Hardware("tpu", 32_000),
}


class WorkSettings(Settings):
    """What is planned."""

    hardware: str | None = setting(None, "The kind of device.", choices=tuple(HARDWARE))
    devices: int = setting(1, "How many there are.", at_least=1, at_most=4096)
    length: int | None = setting(
        None, "Tokens in a row: a prompt's and its output's.", at_least=2, at_most=2**20
    )
    batch_size: int | None = setting(
        None, "Rows in an update, over all devices. Default: one for each.", at_least=1
    )
    accumulation: int = setting(1, "The fewest microbatches in an update.", at_least=1)
    remat: bool = setting(False, "Gradient checkpointing, even where the rows fit without it.")
    shard_weights: bool = setting(False, "FSDP.")
    tensor_parallel: int = setting(1, "Devices that share each layer.", at_least=1)
    decode_batch_size: int | None = setting(None, "With --rl, rows decoded at a time.", at_least=1)
    estimate: bool = setting(False, "Gives the estimate at once, and compiles nothing.")
    cache_dir: str | None = setting(None, "Where downloads go.")
    json: bool = setting(False, "Prints the result as one JSON object.")


class PlanSettings(Settings):
    work: WorkSettings = group()
    model: ModelSettings = group()
    lora: LoraSettings = group()
    rl: RlSettings = group()

    def __post_init__(self) -> None:
        if None in (self.model.model, self.work.hardware, self.work.length):
            raise InputError(
                "Give --model, --hardware and --length, as in: kcode plan "
                "--model=Qwen/Qwen2.5-Coder-7B --hardware=h100 --length=8192 --lora-rank=16"
            )


PLAN = Verb(
    "Say how much memory a run would take on each GPU or TPU.",
    PlanSettings,
    "kcode.training.memory.planning:plan",
    examples=("--model=HuggingFaceTB/SmolLM2-135M --hardware=t4 --length=2048 --lora-rank=16",),
)
