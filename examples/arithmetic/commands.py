from kcode.config.command import Verb
from kcode.training.tuning_settings import TuningSettings

VERBS = {"train": Verb("Train and score.", TuningSettings, "kcode.tasks.arithmetic.recipe:train")}
