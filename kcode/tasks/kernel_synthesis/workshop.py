"""What a run has open beside its folder, and what it samples, stores and draws as it goes."""

import dataclasses
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from kcode.config.command import Result
from kcode.execution.opencl.toolchain import Toolchain
from kcode.rollouts.benchmark import Judgement
from kcode.tasks.kernel_synthesis import memory, plots, samples
from kcode.tasks.kernel_synthesis.batches import HoleBatches
from kcode.tasks.kernel_synthesis.corpus import Corpus, Kernel, open_corpus
from kcode.tasks.kernel_synthesis.filling import Filled, Filler, prompt_row
from kcode.tasks.kernel_synthesis.observers import Notify, Validator, notifier
from kcode.tasks.kernel_synthesis.prepare import open_toolchain
from kcode.tasks.kernel_synthesis.settings import EMPTY_PROMPT, TrainSettings
from kcode.tasks.kernel_synthesis.stores import Store
from kcode.tasks.kernel_synthesis.synthesizer import Synthesizer
from kcode.training.job import Job
from kcode.training.plan import Evaluation, Hooks, Trained

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Workshop:
    """`folder` holds the stores. Another host, or a dry run, has a temporary one of its own."""

    folder: Path
    toolchain: Toolchain
    corpus: Corpus
    notify: Notify

    @classmethod
    def opened(cls, job: Job[TrainSettings]) -> Self:
        settings, stack, folder = job.settings, job.stack, Path(job.run.path)
        notify = notifier(settings.observers.notify)
        if not job.run.writer:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            notify = notifier(None)
        toolchain = stack.enter_context(open_toolchain(settings.tools))
        corpus = stack.enter_context(open_corpus(folder, toolchain))

        def on_exit(kind: object, error: BaseException | None, traceback: object) -> None:
            if error:
                notify({"event": "failure", "error": str(error) or type(error).__name__})

        stack.push(on_exit)
        for space in (*settings.architecture.directed, *settings.count.spaces):
            toolchain.version(space)  # Refuses one whose compiler is missing.
        return cls(folder, toolchain, corpus, notify)


class Sampling(Evaluation, Hooks):
    """Validates on fixed holes, and grows kernels from the empty prompt."""

    def __init__(
        self,
        job: Job[TrainSettings],
        shop: Workshop,
        model: Synthesizer,
        splits: dict[str, list[Kernel]],
        validation: HoleBatches,
        notes: Callable[[], dict[str, Any]],
    ) -> None:
        self._notes, self._model = notes, model
        self._job, self._shop, self._settings, self._splits = job, shop, job.settings, splits
        self.store = Store(shop.folder / samples.FILE, samples.TABLES)  # Open once the run starts.
        self._row, self._validator = prompt_row(model, EMPTY_PROMPT), Validator(model, validation)
        self._filler = Filler(model, shop.toolchain, job.settings.filling, job.seed, [self._row])
        self._known, self._drawn = splits["train"] + splits["pretrain"], list[Filled]()

    def after_start(self) -> None:
        self._shop.corpus.record(self._splits)
        self._job.stack.enter_context(self.store)
        self._model.learn(row[0] for row in self.store.rows("SELECT text FROM learned"))

    def validate(self) -> dict[str, float]:
        """Once there has been training, it also samples and notifies."""
        progress, observers = self._job.progress, self._settings.observers
        scores = self._validator()
        if not progress.step:
            return scores
        if drawn := self._sample(observers.epoch_samples):
            scores["compile_rate"] = samples.summary(drawn, ())["compile_rate"]
        for sample in drawn if observers.print_samples else ():
            logger.info("%s\n// %s", sample.text, sample.report.error or "It compiles.")
        loss = progress.loss_sum / progress.loss_tokens
        self._shop.notify({"event": "epoch", "step": progress.step, "train_loss": loss, **scores})
        return scores

    def score(self) -> Judgement:
        scores, source = self._validator() | self._notes(), self._job.source
        self._validator.store(self.store, self._job.progress.step)
        self._drawn = drawn = self._sample(self._settings.count.count)
        self._known += memory.trained_on(source.name, [s.text for s in drawn]) if source else []
        found = {"data": list(self._settings.data.data)}
        found |= samples.summary(drawn, self._known, self._model)
        return Judgement(scores | found, [{"text": s.text, "error": s.report.error} for s in drawn])

    def report(self, trained: Trained) -> Result:
        results = trained.results | trained.after.scores
        new = samples.novel(self._drawn, self._known, self._model)
        shown = [sample.text + "\n" for sample in new[:1]]
        end = (
            f"Validation loss {results['validation_loss']:.3f}. The model is in {results['model']}."
        )
        return Result(results, "\n".join([*shown, samples.described(results), end]))

    def after_finish(self, trained: Trained, result: Result) -> None:
        if (run := self._job.run).writer:
            plots.of_samples(run.outputs, self._drawn, self._splits["train"])
            plots.of_training(run.outputs)
        self._shop.notify({"event": "end", **result.values})

    def _sample(self, count: int) -> list[Filled]:
        step, found, settings = self._job.progress.step, [], self._settings
        shared = {"step": step, "model": "", "prompt": EMPTY_PROMPT}
        shared["temperature"] = settings.filling.temperature
        for part, ms in samples.drawn(self._filler, self._row, count, step, settings.count.spaces):
            samples.store_samples(self.store, "samples", part, **shared, ms=ms)
            found += part
        return found
