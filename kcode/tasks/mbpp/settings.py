"""The flags of each verb, and the presets."""

from typing import Any

from kcode.config.settings import Settings, group, setting
from kcode.decoding.settings import DecodingSettings
from kcode.errors import InputError
from kcode.execution.languages import LANGUAGES
from kcode.execution.settings import SandboxSettings
from kcode.judging.protocols import Protocol
from kcode.models.settings import LoraSettings, ModelSettings
from kcode.rollouts.endpoint.settings import EndpointSettings
from kcode.rollouts.repair_settings import RepairSettings
from kcode.tasks.mbpp.data_settings import DataSettings
from kcode.training.rl_settings import RlSettings, TeacherSettings
from kcode.training.settings import (
    CommonSettings,
    DeviceSettings,
    OptimizerSettings,
    TrainingSettings,
)

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "model": "scratch-t5",
        "max_steps": 100,
        "eval_steps": 50,
        "max_new_tokens": 96,
        "limit": 16,
    },
    "quick": {
        "model": "HuggingFaceTB/SmolLM2-135M",
        "data": "tally",
        "batch_size": 8,
        "max_steps": 32,
        "eval_steps": 32,
        "max_grad_norm": 1.0,
        "targets": "normalized",
        "limit": 50,
        "max_new_tokens": 192,
    },
    "original": {"model": "Salesforce/codet5-base", "data": "mbpp", "epochs": 40, "seed": 2022},
    "accelerator": {
        "model": "Qwen/Qwen2.5-Coder-1.5B",
        "data": "mbpp",
        "precision": "bfloat16",
        "remat": True,
        "epochs": 3,
        "max_grad_norm": 1.0,
        "targets": "normalized",
    },
}
# What `quick` changes for supervised training on its own data, whose programs are short and new.
ON_TALLY = {
    "batch_size": 4,
    "max_steps": 80,
    "eval_steps": 80,
    "validation_limit": 16,
    "limit": 100,
    "max_new_tokens": 64,
}
RATE_ON_TALLY = 1.5e-3  # Of adapters on that preset's model.
RATE_ON_ACCELERATOR = 2e-4  # Of a causal model's adapters.

# What PPO and GRPO change in a preset, since one of their steps is many times the work. An
# untuned model passes no tally task, so it could learn nothing from their verdicts.
RL_PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {"max_steps": 4, "eval_steps": 4, "rollouts": 16, "max_new_tokens": 32},
    "quick": {"data": "starter", "max_steps": 8, "eval_steps": 8, "rollout_tokens": 96},
    "original": {},
    "accelerator": {},
}
# And RFT and DPO, whose rounds are the steps between two validations.
ROUND_PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {"rollouts": 32, "rollout_tokens": 64},
    "quick": {
        "data": "starter",
        "max_steps": 72,
        "eval_steps": 24,
        "rollouts": 512,
        "rollout_tokens": 96,
    },
    "original": {"epochs": 3},
    "accelerator": {},
}
# Flags that PPO and GRPO have no use for, and what they have in their place.
SUPERVISED_ONLY = {
    **{field.name: "rl_learning_rate" for _, field in OptimizerSettings.leaves()},
    "max_grad_norm": "rl_max_grad_norm",
    "batch_size": "rollouts",
    "accumulation": "part_tokens",
}

_WHOLE_PROMPTS = {"split": "test", "prompt": None, "max_prompt_tokens": 2**15}
# The prompt of Austin et al., decoded greedily; and bigcode-evaluation-harness at its defaults.
PROTOCOLS = {
    "three-shot": Protocol("three-shot", _WHOLE_PROMPTS | {"max_new_tokens": 256}, ("[DONE]",)),
    "bigcode": Protocol(
        "bigcode",
        _WHOLE_PROMPTS | {"temperature": 0.2, "top_p": 0.95, "max_new_tokens": 512},
        ("\nclass", "\nassert", '\n"""', "\nprint", "\nif", "\n<|/", "\n```"),
        total_tokens=512,
    ),
}


def suited_values(from_scratch: bool, is_encoder_decoder: bool, rank: int | None) -> dict[str, Any]:
    """The adapter rank and the learning rate that suit a kind of model, where none is given."""
    if rank is None:
        rank = 0 if from_scratch or is_encoder_decoder else 16
    if from_scratch:
        rate = 3e-3
    elif is_encoder_decoder:
        rate = 2e-3 if rank else 5e-4
    else:
        rate = 5e-4 if rank else 5e-5
    return {"lora_rank": rank, "learning_rate": rate}


class GeneralSettings(CommonSettings):
    """General."""

    preset: str | None = setting(
        None,
        "Defaults for the other flags. Default: a used folder's own, else accelerator on one, "
        "else quick.",
        choices=tuple(PRESETS),
    )


class PromptSettings(Settings):
    """Prompt."""

    prompt: str | None = setting(
        None,
        "docstring, signature, prefix, chat, or a template with {text} and any of {test}, {tests} "
        "and {signature}. Default: the one that the model was tuned with; else prefix for T5, chat "
        "for an instruction model, and signature for another causal model.",
    )
    max_prompt_tokens: int = setting(
        512, "A longer prompt is left out of training, and shortened for scoring.", at_least=32
    )


class TargetSettings(Settings):
    """Targets."""

    targets: str = setting(
        "stored",
        "Trains on solutions as stored, or laid out alike and without comments by ast.unparse.",
        choices=("stored", "normalized"),
    )
    max_target_tokens: int = setting(512, "A longer solution is left out.", at_least=2)


class ValidationSettings(Settings):
    """Validation."""

    validation_limit: int | None = setting(None, "Only the first so many tasks.", at_least=1)


class ScoringSettings(Settings):
    """What is scored."""

    split: str = setting("test", "test, validation, train or all.", sticky=True)
    limit: int | None = setting(None, "Only the first so many tasks.", at_least=1, sticky=True)
    k: tuple[int, ...] = setting(
        (), "The k of each pass@k. Default: 1, 5, 10, 100 and n, up to n.", at_least=1, sticky=True
    )


class ProtocolSettings(Settings):
    """A published protocol."""

    protocol: str | None = setting(
        None, "Fixes the tasks, prompt, stops and sampling.", choices=("three-shot", "bigcode")
    )


class _Scoring(Settings):
    common: GeneralSettings = group()
    model: ModelSettings = group()
    data: DataSettings = group()
    prompt: PromptSettings = group()
    scoring: ScoringSettings = group()
    decoding: DecodingSettings = group()
    repair: RepairSettings = group()
    sandbox: SandboxSettings = group()
    devices: DeviceSettings = group()

    def __post_init__(self) -> None:
        if (k := max(self.scoring.k, default=1)) > self.decoding.num_samples:
            raise InputError(
                f"--k={k} needs {k} samples of each task; add --num-samples={k} --temperature=0.8."
            )


class EvaluateSettings(_Scoring):
    protocol: ProtocolSettings = group()
    endpoint: EndpointSettings = group()


class TrainSettings(_Scoring):
    targets: TargetSettings = group()
    training: TrainingSettings = group()
    validation: ValidationSettings = group()
    optimizer: OptimizerSettings = group()
    lora: LoraSettings = group()
    rl: RlSettings = group()
    teacher: TeacherSettings = group()
    endpoint: EndpointSettings = group()


class TaskSettings(Settings):
    """The task."""

    task: str | None = setting(None, "What the program should do.", positional=True)
    test: tuple[str, ...] = setting(
        (),
        "An assert that shows the model the function, and is then run. May repeat.",
        separator=None,
    )
    signature: str | None = setting(None, "How the function begins, such as 'def add(a, b):'.")
    prelude: str | None = setting(
        None, "A Python file that runs before the program. Default: tally's, for a run on that."
    )
    language: str = setting("python", "What to write it in.", choices=tuple(LANGUAGES))

    def __post_init__(self) -> None:
        if self.task is not None and not self.task.strip():
            raise InputError('The task is empty; describe it, such as "Add two numbers."')


class GenerateSettings(Settings):
    task: TaskSettings = group()
    common: GeneralSettings = group()
    model: ModelSettings = group()
    endpoint: EndpointSettings = group()
    prompt: PromptSettings = group()
    decoding: DecodingSettings = group()
    repair: RepairSettings = group()
    sandbox: SandboxSettings = group()
    devices: DeviceSettings = group()

    def __post_init__(self) -> None:
        if self.task.task is None:
            raise InputError('Say what to write, such as: generate "Add two numbers."')
        if self.repair.repair_turns and not self.task.test:
            raise InputError("--repair-turns needs a test to fail; add --test, or drop it.")


class SamplesSettings(Settings):
    """What is scored."""

    samples: str | None = setting(None, "JSON Lines of task_id and completion.")
    split: str = setting("all", "Only the samples of test, validation or train tasks.")
    limit: int | None = setting(None, "Only the first so many tasks.", at_least=1)
    k: tuple[int, ...] = setting(
        (), "The k of each pass@k. Default: 1, 5, 10, 100 and n, up to n.", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.samples:
            raise InputError("Give --samples, a JSON Lines file of `task_id` and `completion`.")


class ScoreSettings(Settings):
    samples: SamplesSettings
    common: GeneralSettings = group()
    data: DataSettings = group()
    sandbox: SandboxSettings = group()
