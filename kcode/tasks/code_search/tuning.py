"""The embedder that a run starts from, and the settings that suit it."""

import dataclasses
import hashlib

from kcode.config.flags import OLD_FLAG_USED
from kcode.models.embedder import Embedder
from kcode.tasks.code_search import compat, loading
from kcode.tasks.code_search.checks import refuse_idle_flags
from kcode.tasks.code_search.data import Data
from kcode.tasks.code_search.presets import names_joint, suited_values
from kcode.tasks.code_search.settings import EmbedderSettings, OriginalSettings, TrainSettings
from kcode.training.defaults import Flags, Resolved, absolute_paths
from kcode.training.job import Job, source_inputs

_MICROBATCH = 8  # Pairs.


def resolve(flags: Flags) -> Resolved:
    """There is no source for a model that is new, or that `--reload-from` gives."""
    typed, given = flags.given, compat.with_old_meanings(flags.given)
    is_old = {OLD_FLAG_USED, *OriginalSettings().flat()} & typed.keys()
    values = dataclasses.replace(flags, given=given).values("original" if is_old else None)
    reload = compat.reload_path(EmbedderSettings.from_flat(values))
    source = None if names_joint(values["model"]) else flags.source(values, loading.find_model)
    is_new, is_joint = not source and not reload, not source or loading.is_joint(source)
    if values["preset"] == "original" and not is_joint and not flags.stored:
        own = {"learning_rate", "epochs", "loss"} - typed.keys()  # Not for a pretrained model.
        values = {key: value for key, value in values.items() if key not in own}
    if flags.stored and "ranker" not in flags.stored:  # As in every run that records none.
        values.setdefault("ranker", "plain")
    paths = absolute_paths(values, ["starter"])
    paths |= {"reload_from": str(reload.absolute())} if reload else {}
    values = suited_values(values["preset"], is_joint, is_new) | values | paths
    if not is_joint and flags.backend == "cpu":  # There it saves gigabytes, and costs no time.
        usual = max(1, values["batch_size"] // _MICROBATCH)
        values.setdefault("accumulation", flags.stored.get("accumulation", usual))
    refuse_idle_flags(typed, flags.kind.defaults() | values, is_trained=not is_new)
    return Resolved(values, source)


def load_embedder(job: Job[TrainSettings], data: Data) -> Embedder:
    chosen = job.settings.model
    if source := job.source:
        job.depend_on(source_inputs(source) | {"model": loading.fingerprint(source, chosen)})
        return loading.load_embedder(source, chosen)
    if path := compat.reload_path(chosen):
        job.depend_on({"model": hashlib.sha256(path.read_bytes()).hexdigest()[:16]})
        return compat.reloaded(path, data.vocabularies, chosen)
    job.depend_on({"model": f"seed {job.seed}"})
    return loading.new_joint(data.train, data.vocabularies, job.settings.joint, chosen, job.seed)
