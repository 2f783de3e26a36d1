"""The flags that say where the pairs are, which way they are translated and how they are split."""

from kcode.config.settings import Settings, setting
from kcode.data.splits import check_fractions
from kcode.environments.translation.problem import LANGUAGES, Direction
from kcode.errors import InputError

_OTHER = {"java": "python", "python": "java"}


class DataSettings(Settings):
    # Free, because a resumed run compares the data's fingerprint instead of its path.
    data: str = setting(
        "starter",
        "starter, an AVATAR-TC folder, a folder of .java and .py pairs, or a record file.",
        sticky=True,
    )
    src_lang: str | None = setting(
        None,
        "The language to translate from. Default: by --dest-lang or a local --model, else python.",
        choices=LANGUAGES,
    )
    dest_lang: str | None = setting(
        None, "The language to translate to (the other one).", choices=LANGUAGES
    )
    starter_pairs: int = setting(
        4000, "How many training pairs the starter set has.", at_least=1, at_most=200_000
    )
    validation_fraction: float = setting(
        0.1, "The share held out for validation, where no split is given.", at_least=0, below=1
    )
    test_fraction: float = setting(
        0.1, "The share held out for testing, where no split is given.", at_least=0, below=1
    )
    split_seed: int = setting(0, "Draws the split, where none is given.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.src_lang and self.src_lang == self.dest_lang:
            raise InputError(
                f"--src-lang and --dest-lang are both {self.src_lang}; make one of them "
                f"{_OTHER[self.src_lang]}."
            )
        check_fractions(self.validation_fraction, self.test_fraction)

    @property
    def direction(self) -> Direction:
        source = self.src_lang or _OTHER[self.dest_lang or "java"]
        return Direction(source, _OTHER[source])
