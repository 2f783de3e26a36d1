"""The flags of a recipe that tunes a language model in an environment, and adds none."""

from dataclasses import dataclass, field

from kcode.config.settings import Settings
from kcode.decoding.settings import DecodingSettings
from kcode.execution.settings import SandboxSettings
from kcode.models.settings import LoraSettings, ModelSettings
from kcode.training.settings import (
    CommonSettings,
    DeviceSettings,
    OptimizerSettings,
    TrainingSettings,
)


@dataclass(frozen=True)
class TuningSettings(Settings):
    common: CommonSettings = field(default_factory=CommonSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    decoding: DecodingSettings = field(default_factory=DecodingSettings)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    devices: DeviceSettings = field(default_factory=DeviceSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
