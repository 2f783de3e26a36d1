"""What a run starts from: its settings, and its corpus in splits."""

import logging

from kcode.config.settings import flag
from kcode.errors import InputError
from kcode.models.sources import locate
from kcode.tasks.kernel_synthesis import corpus as corpora
from kcode.tasks.kernel_synthesis.checks import refuse_misfits
from kcode.tasks.kernel_synthesis.corpus import Corpus, Kernel
from kcode.tasks.kernel_synthesis.prepare import RECIPE, SPARE, absolute
from kcode.tasks.kernel_synthesis.settings import DataSettings
from kcode.tasks.kernel_synthesis.stores import local_folder
from kcode.tasks.kernel_synthesis.synthesizer import described
from kcode.training.defaults import Flags, Flat, Resolved, absolute_paths, output_dir
from kcode.training.settings import CommonSettings

logger = logging.getLogger(__name__)


def spare_files(given: Flat) -> tuple[str, ...]:
    """What `corpus` leaves in a folder. That must be a local one."""
    local_folder(output_dir(RECIPE, given))
    return SPARE


def resolve(flags: Flags) -> Resolved:
    """A trained `--model` fixes the architecture."""
    given, values, source = flags.given, flags.values(), None
    values |= absolute_paths({"model": values.get("model")}, ()) | absolute(values)
    if flags.stored and "guard" not in {*flags.stored, *given}:
        values["guard"] = False  # As in every run that does not record it.
    if name := values.get("model"):
        source = locate(name, None, CommonSettings.from_flat(values).cache_path)
        own = {k: v for k, v in described(source)[1].flat().items() if k != "model"}
        for key in (key for key in own if key in given and given[key] != own[key]):
            raise InputError(f"{flag(key)} is {own[key]} in {name}, and cannot change; drop it.")
        values |= own
    refuse_misfits(given, flags.kind.defaults() | values)
    return Resolved(values, source)


def split_corpus(corpus: Corpus, data: DataSettings) -> dict[str, list[Kernel]]:
    kernels, tally = corpus.prepare(data.data)
    splits = corpora.split(kernels, data) | {"pretrain": list[Kernel]()}
    sizes = ", ".join(f"{len(splits[name]):,} {name}" for name in ("train", "validation", "test"))
    logger.info("Data: %s: %s. %s", ", ".join(data.data), sizes, tally)
    if not splits["validation"]:
        raise InputError(f"{len(kernels)} kernels are too few to validate on; add --data=starter.")
    if data.pretrain_data:
        kernels, tally = corpus.prepare(data.pretrain_data, takes_c=True)
        held = {corpora.skeleton(k.text) for k in splits["validation"] + splits["test"]}
        splits["pretrain"] = [k for k in kernels if corpora.skeleton(k.text) not in held]
        logger.info("Pre-training data: %s", tally)
        if not splits["pretrain"]:
            raise InputError("All of --pretrain-data is held out from --data; give other data.")
    return splits
