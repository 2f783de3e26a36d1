"""What follows from the starting model and the devices: the settings, and a batch's layout."""

import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from typing import Any

from kcode.config.settings import refuse_idle
from kcode.data.blocks import Blocks, Stream
from kcode.data.corpus import Corpus
from kcode.data.functions.languages import language_named
from kcode.data.hub import absolute_name
from kcode.data.infill_blocks import InfillBlocks
from kcode.data.infilling import Infiller, Sentinels, needs_no_rows, with_sentinels
from kcode.data.starter import STARTER
from kcode.data.tokenizer import Tokenizer
from kcode.execution.settings import SandboxSettings
from kcode.models.arithmetic import device_count
from kcode.models.language_model import LanguageModel
from kcode.models.sources import Source
from kcode.tasks.causal_lm import compat, streams
from kcode.tasks.causal_lm.presets import FIM_RATE, LINES, SPM_RATE, USUAL_LINES, suited_values
from kcode.tasks.causal_lm.settings import TrainSettings
from kcode.training.defaults import Flags, Resolved, absolute_paths
from kcode.training.job import Job

logger = logging.getLogger(__name__)


def resolve(flags: Flags) -> Resolved:
    values, source, afresh = compat.resolve(flags)
    assert source is not None
    streams.require_causal(source)
    if compat.only_evaluates(flags.given):  # Nothing resumes, so its data keeps the name given.
        return Resolved(values, source, afresh)
    paths = absolute_paths(values, ["starter"])
    for name in "data", "validation_file":  # Globs too, which exist under no such name.
        if (path := values.get(name) or "starter").lower() != "starter":
            paths[name] = absolute_name(path)
    paths |= {"tasks": absolute_name(file)} if (file := values.get("tasks")) else {}
    if not file:
        refuse_idle(flags.given, SandboxSettings().flat(), "without --tasks")
    suited = suited_values(source.folder is None, values.get("lora_rank"), values["preset"])
    flags = dataclasses.replace(flags, afresh=afresh)
    values = flags.checked(suited | _with_infilling(values, source, flags) | paths)
    return Resolved(values, source, afresh)


def _with_infilling(values: dict[str, Any], source: Source, flags: Flags) -> dict[str, Any]:
    """A run that began without holes goes on without. A new one has them if that costs little."""
    is_own = bool(source.folder and source.has_tokenizer() and not values.get("tokenizer"))
    tokenizer = functools.cache(source.read_tokenizer)
    if "fim_rate" not in values and not flags.stored and values["preset"] != "original":
        if not source.folder or (is_own and needs_no_rows(tokenizer())):
            values = values | {"fim_rate": FIM_RATE}
        else:
            logger.info(
                "It learns left to right only. --fim-rate=%g adds sentinels for filling in the "
                "middle, and trains the whole embedding for them.",
                FIM_RATE,
            )
    if not values.get("fim_rate"):
        refuse_idle(flags.given, ["spm_rate"], "without holes", "add --fim-rate")
        return values
    if values.get("spm_rate") is None:
        has_layout = is_own and Sentinels.of(tokenizer()) and not Infiller(tokenizer()).suffix_first
        values = values | {"spm_rate": 0.0 if has_layout else SPM_RATE}
    return {"lines": LINES.get(values["preset"], USUAL_LINES)} | values


def starting_model(job: Job[TrainSettings], corpus: Corpus) -> tuple[LanguageModel, LanguageModel]:
    """The model as it has been prompted so far, and with the sentinels that it is to learn."""
    infill, own = job.settings.infill, list[Tokenizer]()

    def extend(tokenizer: Tokenizer) -> Tokenizer:
        own.append(tokenizer)
        return with_sentinels(tokenizer, bool(infill.spm_rate)) if infill.fim_rate else tokenizer

    texts = streams.tokenizer_texts(corpus)
    model = job.load_model(texts, extend, row=job.settings.blocks.block_size)
    return dataclasses.replace(model, tokenizer=own[0]), model


def blocks_of(
    job: Job[TrainSettings],
    model: LanguageModel,
    corpus: Corpus,
    stream: Stream,
    size: int,
    row_multiple: int,
) -> Blocks:
    training, infill = job.settings.training, job.settings.infill
    layout = size, training.batch_size, row_multiple, job.seed, training.drop_last
    if not infill.fim_rate:
        return Blocks(stream, *layout, block_prefix(job, model))
    return InfillBlocks(
        stream,
        *layout,
        infiller=Infiller(model.tokenizer),
        rate=infill.fim_rate,
        spm_rate=infill.spm_rate or 0,
        language=language_named("python") if corpus.files == [STARTER] else None,
    )


def block_prefix(job: Job[TrainSettings], model: LanguageModel) -> Sequence[int]:
    """The ids, such as a BOS, that begin each block. A run of the first reading has none."""
    return model.tokenizer.prefix_ids if job.model_source.reading > 1 else ()


def microbatches(settings: TrainSettings, rows: int) -> int:
    """The fewest that keep to `rows` blocks on a device and need no padding."""
    own = math.ceil(settings.training.batch_size / device_count())
    asked = max(settings.training.accumulation, settings.original.gradient_accumulation_steps)
    fewest = min(own, max(asked, math.ceil(own / rows)))
    return next(count for count in range(fewest, own + 1) if own % count == 0)
