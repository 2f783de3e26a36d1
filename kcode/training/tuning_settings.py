"""The flags of a recipe that tunes a language model in an environment, and adds none."""

from kcode.config.settings import Settings, group
from kcode.decoding.settings import DecodingSettings
from kcode.execution.settings import SandboxSettings
from kcode.models.settings import LoraSettings, ModelSettings
from kcode.training.settings import (
    CommonSettings,
    DeviceSettings,
    OptimizerSettings,
    TrainingSettings,
)


class TuningSettings(Settings):
    common: CommonSettings = group()
    model: ModelSettings = group()
    decoding: DecodingSettings = group()
    sandbox: SandboxSettings = group()
    devices: DeviceSettings = group()
    training: TrainingSettings = group()
    optimizer: OptimizerSettings = group()
    lora: LoraSettings = group()
