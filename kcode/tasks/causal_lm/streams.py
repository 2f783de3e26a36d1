"""A model and the token streams that it trains and is validated on."""

import logging
from collections.abc import Iterator
from pathlib import Path

from kcode.data.blocks import Stream, held_out
from kcode.data.corpus import Corpus
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.source_folders import Skipped
from kcode.data.token_cache import tokenized
from kcode.errors import InputError
from kcode.models.hugging_face import is_encoder_decoder
from kcode.models.language_model import LanguageModel
from kcode.models.sources import Source
from kcode.tasks.causal_lm.settings import BlockSettings
from kcode.training.objectives.layout import usual_part_tokens

logger = logging.getLogger(__name__)

_USUAL_BLOCK = 1024
_TOKENIZER_CHARACTERS = 20_000_000  # A tokenizer is trained on the beginning of a corpus.


def require_causal(source: Source) -> None:
    if is_encoder_decoder(source):
        raise InputError(
            f"{source.name} is an encoder-decoder, and this recipe continues text. Give a causal "
            "--model, such as HuggingFaceTB/SmolLM2-135M."
        )


def tokenizer_texts(corpus: Corpus) -> Iterator[str]:
    size = 0
    for text, _ in corpus.documents(Skipped()):
        yield text
        if (size := size + len(text)) > _TOKENIZER_CHARACTERS:
            return


def whole_stream(
    corpus: Corpus, model: LanguageModel, settings: CorpusSettings, cache_dir: Path | None
) -> Stream:
    """Says what the corpus holds, and what was left out of it."""
    end_id = model.stop_ids[0]
    found = tokenized(corpus, model.tokenizer, end_id, cache_dir, settings.overwrite_cache)
    stream, left_out = Stream(found), f" Left out:{found.skipped}" * bool(found.skipped.counts)
    logger.info("Data: %s: %s.%s", corpus.name, size_of(stream), left_out)
    return stream


def split_streams(
    corpora: tuple[Corpus, Corpus | None],
    model: LanguageModel,
    settings: CorpusSettings,
    cache_dir: Path | None,
) -> tuple[Stream, Stream | None]:
    """What to train on, and what to validate on if anything. They share no document."""
    whole, validation = whole_stream(corpora[0], model, settings, cache_dir), None
    if corpora[1]:
        validation = whole_stream(corpora[1], model, settings, cache_dir)
    elif settings.validation_fraction:
        tokens = min(settings.validation_fraction * whole.tokens, settings.max_validation_tokens)
        validation = Stream(whole.corpus, held_out(whole.corpus, tokens, settings.split_seed))
        logger.info("Held out for validation: %s.", size_of(validation))
    train = whole.without(validation) if validation else whole
    if corpora[1] and (shared := whole.documents - train.documents):
        logger.warning("%d documents are in both sets, and are left out of training.", shared)
    if not train.documents:
        raise InputError(
            f"{corpora[0].name} has nothing to train on that is not held out. Add documents, or "
            "give another --validation-file, or --validation-fraction=0."
        )
    return train, validation


def size_of(stream: Stream) -> str:
    return f"{stream.documents:,} documents, {stream.tokens:,} tokens"


def block_size(settings: BlockSettings, model: LanguageModel) -> int:
    wanted = settings.block_size or _USUAL_BLOCK
    size = min(wanted, model.generator.max_positions or wanted)
    if size < wanted:
        logger.warning(
            "The model has %d positions, so blocks have that many, not %d.", size, wanted
        )
    return size


def rows_at_once(settings: BlockSettings, size: int) -> int:
    """How many blocks of `size` a device computes together."""
    return max(1, (settings.part_tokens or usual_part_tokens()) // size)
