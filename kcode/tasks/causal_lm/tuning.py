"""What follows from the starting model and the devices: the settings, and a batch's layout."""

import dataclasses
import math
from collections.abc import Sequence

from kcode.data.hub import absolute_name
from kcode.models.arithmetic import device_count
from kcode.models.language_model import LanguageModel
from kcode.tasks.causal_lm import compat, streams
from kcode.tasks.causal_lm.presets import suited_values
from kcode.tasks.causal_lm.settings import TrainSettings
from kcode.training.defaults import Flags, Resolved, absolute_paths
from kcode.training.job import Job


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
    suited = suited_values(source.folder is None, values.get("lora_rank"), values["preset"])
    values = dataclasses.replace(flags, afresh=afresh).checked(suited | values | paths)
    return Resolved(values, source, afresh)


def block_prefix(job: Job[TrainSettings], model: LanguageModel) -> Sequence[int]:
    """The ids, such as a BOS, that begin each block. A run of the first reading has none."""
    return model.tokenizer.prefix_ids if job.model_source.reading > 1 else ()


def microbatches(settings: TrainSettings, rows: int) -> int:
    """The fewest that keep to `rows` blocks on a device and need no padding."""
    own = math.ceil(settings.training.batch_size / device_count())
    asked = max(settings.training.accumulation, settings.original.gradient_accumulation_steps)
    fewest = min(own, max(asked, math.ceil(own / rows)))
    return next(count for count in range(fewest, own + 1) if own % count == 0)
