from dataclasses import dataclass, field

from kcode.config.command import Verb
from kcode.config.settings import Settings, setting
from kcode.models.settings import ModelSettings
from kcode.training.settings import CommonSettings, OptimizerSettings, TrainingSettings


@dataclass(frozen=True)
class TrainSettings(Settings):
    held_out: int = setting(32, "Problems kept back, to judge by.", at_least=1, at_most=200)
    common: CommonSettings = field(default_factory=CommonSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)


PRESETS = {"tiny": {"model": "scratch-llama", "epochs": 12, "learning_rate": 3e-3}}
VERBS = {"train": Verb("Train, then judge.", TrainSettings, "kcode.tasks.arithmetic.train:train")}
