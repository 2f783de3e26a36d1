"""The flags of every verb."""

import math

from kcode.config.settings import Settings, group, setting
from kcode.data.corpus_settings import CorpusSettings
from kcode.decoding.settings import DecodingSettings
from kcode.errors import InputError
from kcode.execution.settings import SandboxSettings
from kcode.models.settings import LoraSettings, ModelSettings
from kcode.rollouts.endpoint.settings import EndpointSettings
from kcode.rollouts.repair_settings import RepairSettings
from kcode.training.settings import (
    CommonSettings,
    DeviceSettings,
    OptimizerSettings,
    TrainingSettings,
)


class GeneralSettings(CommonSettings):
    """General."""

    preset: str | None = setting(
        None,
        "Defaults for the other flags. Default: a used folder's own, else original with a flag "
        "that only the original has, else accelerator on one, else quick.",
        choices=("tiny", "quick", "original", "accelerator"),
    )


class BlockSettings(Settings):
    """Blocks."""

    block_size: int | None = setting(
        None, "Ids in a block, at most the model's positions. Default: 1024.", at_least=2
    )
    part_tokens: int | None = setting(
        None,
        "About how many tokens a microbatch has on each device. Default: 512 on a CPU, and 4096 "
        "on an accelerator.",
        at_least=1,
        free=True,
    )


class InfillSettings(Settings):
    """Fill in the middle."""

    fim_rate: float | None = setting(
        None,
        "The share of blocks that get a hole. Default: 0.9, but 0 in the original preset and for a "
        "pretrained model whose embedding would need new rows.",
        at_least=0,
        at_most=1,
    )
    spm_rate: float | None = setting(
        None,
        "The share of holes that have the suffix first. Above 0, the model is then prompted so. "
        "Default: 0.7, but 0 for a model with a layout of its own.",
        at_least=0,
        at_most=1,
    )


class HoleSettings(Settings):
    """Held-out holes."""

    lines: int | None = setting(
        None,
        "Lines to fill in, with a block for every five. Default: a run's own, else 100, and none "
        "in a run without --fim-rate.",
        at_least=0,
        sticky=True,
    )


class BlockTrainingSettings(TrainingSettings):
    """Training. An example is a block."""

    epochs: float = setting(  # type: ignore[assignment]
        1.0, "Passes over the training data, such as 3 or 0.5.", above=0, sticky=True
    )
    max_steps: int | None = setting(
        None, "If above 0, updates to take in place of --epochs.", sticky=True
    )
    drop_last: bool = setting(False, "Leaves out an epoch's last batch if it is not full.")

    def steps(self, steps_per_epoch: int) -> int:
        return max(self.max_steps or 0, 0) or math.ceil(round(self.epochs * steps_per_epoch, 6))


class AdamSettings(OptimizerSettings):
    """Optimizer: AdamW, with a linear warm-up."""

    schedule: str = setting(
        "linear",
        "After the warm-up, the rate falls to zero in a line or along half a cosine, or stays.",
        choices=("linear", "cosine", "constant", "constant-with-warmup"),
    )


class OriginalSettings(Settings):
    """Flags of the original program. Each selects the original preset."""

    do_train: bool = setting(False, "Alone, trains on all of the data, and validates nothing.")
    do_eval: bool = setting(False, "Alone, only gives the perplexity of --model.")
    bf16: bool = setting(False, "Stands for --precision bfloat16.", free=True)
    overwrite_output_dir: bool = setting(
        False, "Deletes a run in the folder first, and allows other files there.", free=True
    )
    resume_from_checkpoint: str | None = setting(
        None, "Starts a new folder from another run's checkpoints/STEP.", free=True
    )
    per_device_train_batch_size: int | None = setting(
        None, "--batch-size is this × the devices × the next.", at_least=1, sticky=True
    )
    gradient_accumulation_steps: int = setting(
        1, "Microbatches in an update.", at_least=1, sticky=True
    )
    per_device_eval_batch_size: int | None = setting(
        None, "Blocks validated at once. Default: by --part-tokens.", at_least=1, free=True
    )
    logging_steps: int = setting(
        500, "Steps in each entry of trainer_state.json.", at_least=1, sticky=True
    )
    evaluation_strategy: str | None = setting(
        None,
        "Validates only at the ends, every --eval-steps or --logging-steps, or after each epoch.",
        choices=("no", "steps", "epoch"),
    )
    save_strategy: str = setting(
        "steps",
        "Besides each validation: saves by --save-steps and --save-minutes, each epoch, or never.",
        choices=("no", "steps", "epoch"),
        sticky=True,
    )
    load_best_model_at_end: bool = setting(True, "Exports the best step, and not the last.")


class TrainSettings(Settings):
    common: GeneralSettings = group()
    model: ModelSettings = group()
    corpus: CorpusSettings = group()
    blocks: BlockSettings = group()
    infill: InfillSettings = group()
    holes: HoleSettings = group()
    training: BlockTrainingSettings = group()
    optimizer: AdamSettings = group()
    lora: LoraSettings = group()
    sandbox: SandboxSettings = group()
    devices: DeviceSettings = group()
    original: OriginalSettings = group()


class TaskChoice(Settings):
    """What is scored."""

    limit: int | None = setting(None, "Only the first so many tasks or documents.", at_least=1)
    k: tuple[int, ...] = setting(
        (), "The k of each pass@k. Default: 1, 5, 10, 100 and n, up to n.", at_least=1
    )


class ChatSettings(Settings):
    """Instruction models."""

    chat: bool = setting(True, "Asks an instruction model in its chat template.")


class ProtocolSettings(Settings):
    """How it is scored."""

    split: str | None = setting(
        None,
        "The part of a corpus. Default: validation of a run's own, else all.",
        choices=("validation", "test", "train", "all"),
    )
    protocol: str | None = setting(
        None, "Fixes HumanEval's prompt, stops and sampling.", choices=("bigcode", "evalplus")
    )


class EvaluatedData(CorpusSettings):
    """The data."""

    data: str = setting(
        "humaneval",
        "humaneval, a file of such tasks, or a corpus. Default for a run's model: its own corpus.",
    )


class EvaluateSettings(Settings):
    common: CommonSettings = group()
    model: ModelSettings = group()
    endpoint: EndpointSettings = group()
    corpus: EvaluatedData = group()
    choice: TaskChoice = group()
    scoring: ProtocolSettings = group()
    blocks: BlockSettings = group()
    holes: HoleSettings = group()
    chat: ChatSettings = group()
    decoding: DecodingSettings = group()
    repair: RepairSettings = group()
    sandbox: SandboxSettings = group()
    devices: DeviceSettings = group()


class PromptSettings(Settings):
    """What to complete. With neither of these, it is standard input."""

    prompt: str | None = setting(None, "The beginning of a program.", positional=True)
    file: str | None = setting(None, "A file that holds it.")
    suffix: str | None = setting(None, "What follows. The model then fills in the middle.")

    def __post_init__(self) -> None:
        if self.prompt is not None and self.file is not None:
            raise InputError("A prompt and --file are both given; drop one.")


class GenerateSettings(Settings):
    prompt: PromptSettings = group()
    common: CommonSettings = group()
    model: ModelSettings = group()
    endpoint: EndpointSettings = group()
    chat: ChatSettings = group()
    decoding: DecodingSettings = group()
    devices: DeviceSettings = group()


class SamplesSettings(Settings):
    """The samples."""

    samples: str | None = setting(None, "JSON Lines of task_id, and solution or completion.")
    data: str = setting("humaneval", "humaneval, or a file of such tasks.")

    def __post_init__(self) -> None:
        if not self.samples:
            raise InputError("Give --samples, a JSON Lines file of `task_id` and `completion`.")


class ScoreSettings(Settings):
    samples: SamplesSettings
    choice: TaskChoice = group()
    common: CommonSettings = group()
    sandbox: SandboxSettings = group()
