"""The flags that say where a corpus is, and how it is read and split."""

from collections.abc import Mapping
from typing import Any, Self

from kcode.config.settings import Settings, setting


class CorpusSettings(Settings):
    """The corpus."""

    # These two are free because a resumed run compares the contents, so that they may move.
    data: str = setting(
        "starter",
        "starter, a folder of source code, a record file, a folder of those, or a quoted glob.",
        sticky=True,
    )
    validation_file: str | None = setting(
        None, "The same for validation. Default: part of --data.", sticky=True
    )
    text_field: str = setting("code", "The field of a record that holds its text.")
    extensions: tuple[str, ...] = setting(
        (), "Reads only these source files, such as py,pyi. Default: those of any common language."
    )
    notebooks: bool = setting(True, "Reads the code cells of .ipynb files as source.", sticky=True)
    tasks: str | None = setting(
        None,
        "A file from `kcode tasks`. Its validation and test functions are held out, and scored.",
        sticky=True,
    )
    validation_fraction: float = setting(
        0.05, "The share of tokens to hold out, in whole files.", at_least=0, below=1
    )
    max_validation_tokens: int = setting(2_000_000, "And at most about so many.", at_least=1)
    split_seed: int = setting(0, "Draws the files to hold out.", at_least=0, below=2**32)
    overwrite_cache: bool = setting(False, "Tokenises the corpus again.", free=True)

    @classmethod
    def of_run(cls, stored: Mapping[str, Any]) -> Self:
        """A run that does not record `notebooks` read none."""
        return cls.from_flat({"notebooks": False, **stored})
