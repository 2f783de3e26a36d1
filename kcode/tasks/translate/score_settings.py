"""The flags of `score`, and those that say what any verb scores."""

from kcode.config.settings import Settings, group, setting
from kcode.errors import InputError
from kcode.execution.settings import SandboxSettings
from kcode.tasks.translate.data_settings import DataSettings
from kcode.training.settings import CommonSettings


class ScoringSettings(Settings):
    """What is scored."""

    split: str = setting("test", "test, validation, train or all.", sticky=True)
    limit: int | None = setting(None, "Only the first so many programs.", at_least=1, sticky=True)
    match: str = setting(
        "strict",
        "How the pass rate compares outputs: exactly but for trailing white space, or by CoTran's "
        "rule, which accepts some wrong answers.",
        choices=("strict", "lax"),
        sticky=True,
    )


class PredictionSettings(Settings):
    """The translations."""

    predictions: str | None = setting(
        None, "One translation a line, in the split's order; or JSON Lines of id and prediction."
    )

    def __post_init__(self) -> None:
        if not self.predictions:
            raise InputError("Give --predictions, a file with one translation on each line.")


class ScoreSettings(Settings):
    predictions: PredictionSettings
    common: CommonSettings = group()
    data: DataSettings = group()
    scoring: ScoringSettings = group()
    sandbox: SandboxSettings = group()
