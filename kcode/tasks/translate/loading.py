"""A translator's model, which gains the keyword tokenizer."""

from collections.abc import Iterable

from kcode.models.language_model import LanguageModel, load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import Source
from kcode.tasks.translate.keywords import LAYOUT, with_keywords


def load_translator(
    source: Source, settings: ModelSettings, texts: Iterable[str] | None, seed: int, keywords: bool
) -> LanguageModel:
    """`load_model`. With `keywords`, a model that is not yet a translator gains their ids."""
    return load_model(source, settings, texts, seed, with_keywords if keywords else None)


def banned_ids(model: LanguageModel, target_language: str) -> tuple[int, ...]:
    """The ids that a translation never needs: for Java, those of Python's layout words."""
    spellings = map(model.tokenizer.word_ids, LAYOUT if target_language == "java" else ())
    return tuple(ids[0] for ids in spellings if len(ids) == 1)
