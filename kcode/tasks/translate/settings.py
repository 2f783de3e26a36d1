"""The flags of `train`, `evaluate` and `run`."""

from kcode.config.settings import Settings, group, setting
from kcode.decoding.settings import DecodingSettings
from kcode.environments.translation.problem import LANGUAGES
from kcode.errors import InputError
from kcode.execution.settings import SandboxSettings
from kcode.models.settings import LoraSettings, ModelSettings
from kcode.rollouts.endpoint.settings import EndpointSettings
from kcode.rollouts.repair_settings import RepairSettings
from kcode.tasks.translate.data_settings import DataSettings
from kcode.tasks.translate.score_settings import ScoringSettings
from kcode.training.rl_settings import RlSettings, TeacherSettings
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
        "that only the original has, else accelerator on an accelerator, else quick.",
        choices=("tiny", "quick", "original", "accelerator"),
    )


class TranslatorSettings(Settings):
    """Translator."""

    model_path: str | None = setting(
        None,
        "In place of --model, a folder whose java2python or python2java holds bestModel.ckpt.",
        free=True,
    )
    max_source_tokens: int = setting(
        750, "A longer program is left out of training, and cut for scoring.", at_least=8
    )


class BaselineSettings(TrainingSettings):
    """Training. The batch size, the epochs and the optimizer's flags are the baseline's."""

    epochs: int = setting(1, "The baseline's passes over the training pairs.", at_least=1)
    max_steps: int | None = setting(
        None,
        "Steps in the whole run. Fewer than planned end it early; more extend its last phase.",
        at_least=1,
        sticky=True,
    )


class MethodSettings(Settings):
    """The method: a supervised baseline, then rounds of RL on adapters and supervised training."""

    baseline_steps: int | None = setting(
        None, "In place of --epochs. Default: 0 if the model is a translator already.", at_least=0
    )
    rounds: int = setting(1, "Rounds after the baseline.", at_least=0, sticky=True)
    round_epochs: int = setting(2, "Passes over the pairs in each half of a round.", at_least=1)
    rl_steps: int | None = setting(
        None, "The length of a round's RL, in place of --round-epochs.", at_least=1
    )
    rl_eval_steps: int | None = setting(
        None, "RL steps between validations. Default: one epoch.", at_least=1
    )
    round_steps: int | None = setting(
        None, "The length of a round's supervised training, likewise; 0 for none.", at_least=0
    )
    round_batch_size: int = setting(8, "The batch of that training.", at_least=1)
    round_learning_rate: float = setting(5e-5, "Its first rate, which falls to zero.", above=0)
    max_target_tokens: int = setting(750, "A longer translation is left out.", at_least=2)
    validation_limit: int | None = setting(
        None, "Translates only the first so many programs at each validation.", at_least=1
    )
    project_duration: bool = setting(
        False, "Times a step of each kind first, and says how long the run will take.", free=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds == self.baseline_steps == 0:
            raise InputError(
                "With --rounds=0 and no baseline to train, there is nothing to do. Raise --rounds "
                "or --baseline-steps, or use `evaluate`."
            )


class TranslatingSettings(Settings):
    common: GeneralSettings = group()
    model: ModelSettings = group()
    translator: TranslatorSettings = group()
    decoding: DecodingSettings = group()
    sandbox: SandboxSettings = group()
    devices: DeviceSettings = group()

    def __post_init__(self) -> None:
        if self.decoding.num_samples > 1:
            raise InputError(
                "--num-samples does nothing here, as a program gets one translation. "
                "`run --samples N` chooses that one from several."
            )


class _Scoring(TranslatingSettings):
    data: DataSettings = group()
    scoring: ScoringSettings = group()


class EvaluateSettings(_Scoring):
    endpoint: EndpointSettings = group()


class TrainSettings(_Scoring):
    method: MethodSettings = group()
    training: BaselineSettings = group()
    optimizer: OptimizerSettings = group()
    rl: RlSettings = group()
    lora: LoraSettings = group()
    repair: RepairSettings = group()
    teacher: TeacherSettings = group()
    endpoint: EndpointSettings = group()


class ProgramSettings(Settings):
    """The program."""

    file: str | None = setting(None, "A .java or .py file.", positional=True)
    src_lang: str | None = setting(
        None, "Its language. Default: by its name, else the model's.", choices=LANGUAGES
    )
    dest_lang: str | None = setting(None, "The other language.", choices=LANGUAGES)
    samples: int | None = setting(
        None,
        "Writes up to so many candidates, runs them and the file in the sandbox, and prints the "
        "best. Default: 8 from a local instruction model, and else one that is only compiled.",
        at_least=1,
        at_most=1000,
    )
    input: tuple[str, ...] = setting(
        (), "A file of standard input to compare them on. May repeat.", separator=None
    )


class RunSettings(TranslatingSettings):
    program: ProgramSettings = group()
    repair: RepairSettings = group()
    endpoint: EndpointSettings = group()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.program.file:
            raise InputError("Say what to translate, such as: run program.py")
