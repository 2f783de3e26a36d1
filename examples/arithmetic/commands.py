from kcode.config.command import Verb
from kcode.training.tuning_settings import TuningSettings

VERBS = {"train": Verb("Train, then judge.", TuningSettings, "kcode.tasks.arithmetic.recipe:train")}
