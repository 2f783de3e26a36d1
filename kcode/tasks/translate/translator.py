"""A model as a translator in one direction, of ordinary source or of one-line programs."""

import dataclasses

from kcode.decoding.settings import DecodingSettings
from kcode.environments.translation.chat import OpenedChatTranslation
from kcode.environments.translation.environment import Translation
from kcode.environments.translation.problem import LANGUAGES, Direction
from kcode.errors import InputError
from kcode.execution.toolchains import Toolchains
from kcode.models.language_model import LanguageModel
from kcode.models.prompt_format import PromptFormat
from kcode.models.sources import Source
from kcode.rollouts.engine_policy import Budget, EnginePolicy
from kcode.tasks.translate.compat import baseline_direction
from kcode.tasks.translate.keywords import LAYOUT
from kcode.tasks.translate.settings import TranslatingSettings


def trained_direction(source: Source) -> Direction | None:
    """The way that a model translates, if its template or a baseline folder's name says."""
    return _direction_of(PromptFormat.load(source)) or baseline_direction(source)


def _direction_of(prompt: PromptFormat | None) -> Direction | None:
    for direction in Direction(*LANGUAGES), Direction(*reversed(LANGUAGES)):
        if prompt and prompt.template.rstrip() == f"{{{direction.source}}}":
            return direction
    return None


def reads_source(model: LanguageModel) -> bool:
    """An instruction model reads ordinary source, unless it was trained on the one-line form."""
    return model.follows_instructions and not _direction_of(model.prompt)


def check_direction(source: Source, direction: Direction) -> None:
    """Refuses a model that was trained the other way."""
    if (own := trained_direction(source)) not in (None, direction):
        raise InputError(
            f"{source.name} translates {own}, and this asks for {direction}. Give a model for "
            f"that direction, which `train --src-lang={direction.source}` makes."
        )


def translation(
    model: LanguageModel, toolchains: Toolchains, direction: Direction, match: str = "strict"
) -> Translation:
    """The environment, with the prompt that suits the model."""
    if reads_source(model):
        return OpenedChatTranslation(toolchains, direction, match)
    return Translation(toolchains, direction, match, _line_end(model))


def one_line_prompt(model: LanguageModel, direction: Direction) -> PromptFormat:
    """What a model carries once it is trained on the one-line form."""
    return PromptFormat(f"{{{direction.source}}}{_line_end(model)}", tuple(_line_end(model)))


def _line_end(model: LanguageModel) -> str:
    return "" if model.generator.is_encoder_decoder else "\n"


def policy_of(
    model: LanguageModel,
    direction: Direction,
    settings: TranslatingSettings,
    decoding: DecodingSettings | None = None,
    shortens: bool = True,
) -> EnginePolicy:
    """`decoding` takes the place of the settings' own."""
    decoding = decoding or settings.decoding
    banned = (*decoding.banned_ids, *banned_ids(model, direction))
    budget = Budget(settings.translator.max_source_tokens, "--max-source-tokens")
    decoding = dataclasses.replace(decoding, banned_ids=banned)
    return EnginePolicy.budgeted(model, decoding, settings.common.seed, budget, shortens=shortens)


def banned_ids(model: LanguageModel, direction: Direction) -> tuple[int, ...]:
    """The ids that a translation never needs: for Java, those of Python's layout words."""
    spellings = map(model.tokenizer.word_ids, LAYOUT if direction.target == "java" else ())
    return tuple(ids[0] for ids in spellings if len(ids) == 1)
