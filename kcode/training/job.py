"""What a recipe is given to plan with: its settings, its open folder and its starting model."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from kcode.config.command import Call
from kcode.config.settings import Settings
from kcode.data.tokenizer import Tokenizer
from kcode.environments.environment import Environment
from kcode.environments.rewards import Rewards, named_rewards, read_weights
from kcode.execution.sandbox import Sandbox
from kcode.execution.settings import SandboxSettings
from kcode.models import lora
from kcode.models.language_model import LanguageModel, load_model
from kcode.models.settings import LoraSettings, ModelSettings
from kcode.models.sources import Source
from kcode.runs.folder import RunFolder
from kcode.runs.provenance import Examples, Provenance
from kcode.training.fingerprints.callers_code import CallersCode
from kcode.training.memory.fitting import require_room
from kcode.training.phases import Progress
from kcode.training.reward_versions import REWARD_VERSION, Continuation, continuation
from kcode.training.rl_settings import RlSettings
from kcode.training.settings import CommonSettings, TrainingSettings
from kcode.training.trainer import Trainer, saved_progress

logger = logging.getLogger(__name__)

S = TypeVar("S", bound=Settings)
T = TypeVar("T")


class Splits(NamedTuple, Generic[T]):
    """`scored` is the part of `--split` within `--limit`, `total` its size without the limit."""

    train: Sequence[T]
    validation: Sequence[T]
    scored: Sequence[T]
    total: int
    notes: Callable[[], dict[str, Any]]  # How far `scored` is held out.


@dataclasses.dataclass
class Job(Generic[S]):
    """One start of a run. What it enters into `stack` stays open until the run ends.

    Attributes:
        source: where the starting model is, unless the recipe makes one itself.
        earlier: the config of the run that this one resumes.
        inputs: fingerprints that must be the same when it resumes.
        train: the training split, once `splits` has taken it.
        continuation: how it goes on, if it began under earlier rewards.
    """

    call: Call
    settings: S
    run: RunFolder
    stack: contextlib.ExitStack
    source: Source | None
    earlier: dict[str, Any] | None
    inputs: dict[str, str] = dataclasses.field(default_factory=dict)
    provenance: Provenance[Any] | None = None
    trainer: Trainer | None = None
    train: Sequence[Any] = ()
    continuation: Continuation | None = None

    def __post_init__(self) -> None:
        self.seed = self.settings.group(CommonSettings).seed
        self.callers_code = CallersCode(self.call, self.run)

    @property
    def progress(self) -> Progress:
        """How far the run has got: in its folder until training begins, and then in training."""
        return self.trainer.progress if self.trainer else saved_progress(self.run)

    @property
    def model_source(self) -> Source:
        """`source`, in a recipe that always has one."""
        assert self.source is not None
        return self.source

    @functools.cached_property
    def sandbox(self) -> Sandbox:
        sandbox = self.stack.enter_context(Sandbox(self.settings.group(SandboxSettings)))
        logger.info("Sandbox: %s", sandbox.confinement)
        return sandbox

    def depend_on(self, inputs: dict[str, str]) -> None:
        """Adds to the fingerprints, and at once refuses a used folder that has others."""
        self.inputs |= inputs
        if self.earlier:
            self.run.check(self.settings, self.inputs)

    def remember(self, data: Examples[T]) -> Provenance[T]:
        """Has the run record what it trains on. The result tells what is held out from it."""
        self.depend_on({"data": data.fingerprint})
        model = self.source.name if self.source else None
        self.provenance = Provenance.of_run(self.run, model, data, afresh=not self.earlier)
        return self.provenance

    def splits(
        self, data: Examples[T], split: Callable[[str], Sequence[T]], name: str, limit: int | None
    ) -> Splits[T]:
        """`remember`, and then each `split` without what the starting model has learned from."""
        train, provenance = split("train"), self.remember(data)
        self.train = train
        validation = provenance.held_out("validation", split("validation")).examples
        scored = provenance.held_out(name, split(name), limit)
        notes = functools.partial(provenance.notes, scored)
        return Splits(train, validation, scored.examples, scored.total, notes)

    def load_model(
        self,
        texts: Iterable[str],
        extend: Callable[[Tokenizer], Tokenizer] | None = None,
        trains_all: bool = False,
        row: int | None = None,
    ) -> LanguageModel:
        """The starting language model. One from scratch learns its tokenizer from `texts`.

        `row` is the tokens in a row of training, where that is known without the data.
        """
        source = self.model_source
        if source.folder and not self.settings.group(TrainingSettings).dry_run:
            require_room(source, self.settings, trains_all, self.call.optimizer is None, row)
        model = load_model(source, self.settings.group(ModelSettings), texts, self.seed, extend)
        if (adapters := self.settings.group(LoraSettings)).lora_rank:
            lora.chosen_projections(model.generator, adapters)  # Refuses an unknown target.
        self.inputs |= {"model": model.fingerprint, "tokenizer": model.tokenizer.fingerprint()[:16]}
        self.inputs |= source_inputs(source)
        return model

    def rewards(self, environment: Environment[Any]) -> Rewards:
        """Those that `--reward` names, in the version that this run may use."""
        words, known = self.settings.group(RlSettings).reward, environment.rewards()
        recorded = self.inputs | self.earlier["inputs"] if self.earlier else REWARD_VERSION
        if not self.continuation and not REWARD_VERSION.keys() <= recorded.keys():
            names = [name for name in read_weights(words, list(known)) if name in known]
            sound = environment.first_rewards(self.train)
            self.continuation = continuation(self.run, names, sound)
        if not self.continuation:
            self.inputs |= REWARD_VERSION
        earlier = self.continuation.rewards if self.continuation else None
        after = self.callers_code.note_state
        return named_rewards(words, environment, self.call.rewards, after, earlier)


def source_inputs(source: Source) -> dict[str, str]:
    commit = {"hub commit": source.commit} if source.commit else {}
    return {"reading": str(source.reading)} | commit
