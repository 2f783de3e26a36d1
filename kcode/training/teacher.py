"""`--teacher`: another model that writes the samples of RFT, on these devices or at an endpoint."""

from collections.abc import Callable
from typing import Any

from kcode.decoding.settings import DecodingSettings
from kcode.environments.environment import Environment
from kcode.environments.episode import T
from kcode.errors import InputError
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.settings import ModelSettings
from kcode.models.sources import locate
from kcode.rollouts.endpoint.policy import EndpointPolicy, connected
from kcode.rollouts.endpoint.settings import EndpointSettings
from kcode.rollouts.engine_policy import Budget, EnginePolicy
from kcode.training.job import Job
from kcode.training.rl_settings import RlSettings, TeacherSettings
from kcode.training.sampler import Writer
from kcode.training.settings import CommonSettings


def teacher_of(
    job: Job[Any], asked: Callable[[LanguageModel | None], Environment[T]]
) -> Writer[T] | None:
    """It is loaded or reached only when a sample is needed, so a finished run needs no teacher.

    `asked` gives the environment whose prompts suit a model, or with None a served chat model.
    """
    settings, seed = job.settings, job.seed
    name, endpoint = settings.group(TeacherSettings).teacher, settings.group(EndpointSettings)
    if name is None:
        return None
    was = job.earlier["inputs"].get("teacher") if job.earlier else None
    is_served = bool(endpoint.base_url) or was == "served"
    job.depend_on({"teacher": "served" if is_served else "local"})
    own = DecodingSettings(decode_batch_size=settings.group(DecodingSettings).decode_batch_size)
    sampling = settings.group(RlSettings).sampling(own)

    def served() -> tuple[EndpointPolicy, Environment[T]]:
        if not endpoint.base_url:
            raise InputError(f"This run's teacher, {name}, is served; give its --base-url again.")
        opened = connected(endpoint, name, sampling, seed, str(job.run.path))
        return job.stack.enter_context(opened), asked(None)

    if is_served:
        return served
    cache = settings.group(CommonSettings).cache_path

    def local() -> tuple[EnginePolicy, Environment[T]]:
        precision = settings.group(ModelSettings).precision
        loading = ModelSettings(model=name, precision=precision, frozen_weights=precision)
        model = load_model(locate(name, None, cache), loading, seed=seed)
        return EnginePolicy.budgeted(model, sampling, seed, Budget(2**15)), asked(model)

    if not job.earlier and not locate(name, None, cache).folder:  # A missing one is refused too.
        raise InputError(f"--teacher={name} has random weights; give a trained model.")
    return local
