"""`train`: prepare a corpus, teach a model to fill holes in it, export it and sample from it."""

import contextlib
import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from kcode.command import Result
from kcode.errors import InputError
from kcode.execution.opencl.toolchain import Toolchain
from kcode.models.sources import Source, locate
from kcode.settings import flag
from kcode.tasks.kernel_synthesis import corpus as corpora
from kcode.tasks.kernel_synthesis import memory, phases, plots, samples
from kcode.tasks.kernel_synthesis.checks import refuse_misfits
from kcode.tasks.kernel_synthesis.corpus import Corpus, Kernel
from kcode.tasks.kernel_synthesis.filling import Filled, Filler, prompt_row
from kcode.tasks.kernel_synthesis.observers import Notify, Validator, notifier
from kcode.tasks.kernel_synthesis.prepare import RECIPE, SPARE, absolute, open_toolchain
from kcode.tasks.kernel_synthesis.presets import PRESETS
from kcode.tasks.kernel_synthesis.settings import EMPTY_PROMPT, ArchitectureSettings, TrainSettings
from kcode.tasks.kernel_synthesis.stores import Store, digest, local_folder
from kcode.tasks.kernel_synthesis.synthesizer import KernelModel, Synthesizer, described
from kcode.tasks.kernel_synthesis.tokenizer import KernelTokenizer
from kcode.training import defaults, devices, lifecycle
from kcode.training.preview import preview
from kcode.training.provenance import Provenance
from kcode.training.reports import finish
from kcode.training.run_folder import RunFolder
from kcode.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(given: Mapping[str, Any]) -> Result:
    notify = notifier(given.get("notify"))
    with devices.for_training(given), contextlib.ExitStack() as stack:
        settings, source = _settled(given)
        folder = local_folder(str(settings.common.output_dir))
        run = stack.enter_context(lifecycle.open_run(settings.flat(), SPARE))
        run.check(settings)
        if not run.writer:  # Another host, or a dry run, prepares the same corpus for itself.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            notify = notifier(None)
        toolchain = stack.enter_context(open_toolchain(settings.tools))
        corpus = stack.enter_context(corpora.open_corpus(folder, toolchain))
        try:
            result = _Run(settings, run, folder, toolchain, notify).train(corpus, source, stack)
        except BaseException as error:
            notify({"event": "failure", "error": str(error) or type(error).__name__})
            raise
        notify({"event": "end", **result.values})
        return result


def _settled(given: Mapping[str, Any]) -> tuple[TrainSettings, Source | None]:
    default = "quick" if jax.default_backend() == "cpu" else "original"
    values = defaults.training_values(RECIPE, TrainSettings, given, PRESETS, default)
    values |= defaults.absolute_paths({"model": values.get("model")}, ()) | absolute(values)
    source = None
    if name := values.get("model"):
        source = locate(name, None, TrainSettings.from_flat(values).common.cache_path)
        own = {k: v for k, v in described(source)[1].flat().items() if k != "model"}
        for key in (key for key in own if key in given and given[key] != own[key]):
            raise InputError(f"{flag(key)} is {own[key]} in {name}, and cannot change; drop it.")
        values |= own
    settings = TrainSettings.from_flat(values)
    refuse_misfits(given, settings.flat())
    return settings, source


class _Run:
    """`folder` holds the stores and plots."""

    def __init__(
        self,
        settings: TrainSettings,
        run: RunFolder,
        folder: Path,
        toolchain: Toolchain,
        notify: Notify,
    ) -> None:
        self.settings, self.run, self.folder = settings, run, folder
        self.toolchain, self.notify = toolchain, notify

    def train(self, corpus: Corpus, source: Source | None, stack: contextlib.ExitStack) -> Result:
        settings, run = self.settings, self.run
        for space in (*settings.architecture.directed, *settings.count.spaces):
            self.toolchain.version(space)
        splits = self._splits(corpus)
        known = splits["train"] + splits["pretrain"]
        self.model = model = _starting_model(
            settings.architecture, source, known, settings.common.seed
        )
        inputs = {
            "data": digest([[k.text for k in s] for s in splits.values()])[:16],
            "model": model.fingerprint,
        }
        run.check(settings, inputs)
        remembered = memory.examples_of(splits, inputs["data"])
        provenance = Provenance.of_run(run, source.name if source else None, remembered)
        kept = {name: provenance.held_out(name, splits[name]) for name in ("validation", "test")}
        splits |= {name: list(one.examples) for name, one in kept.items()}
        batches = phases.batches_of(model, splits, corpus, settings)
        steps = settings.training.steps(batches["train"].steps_per_epoch)
        total = steps + (settings.examples.pretrain_steps or 0)
        if settings.training.dry_run:
            counts = {f"{name} kernels": len(kernels) for name, kernels in splits.items()}
            early = batches.get("pretrain", batches["train"])
            return preview(settings, counts | {"steps": total}, phases.first_batch(model, early))
        lifecycle.begin(run, RECIPE, settings, inputs, total)
        provenance.store(run)
        corpus.record(splits)

        self.store = stack.enter_context(Store(self.folder / samples.FILE, samples.TABLES))
        self.row, seed = prompt_row(model, EMPTY_PROMPT), settings.common.seed
        self.filler = Filler(model, self.toolchain, settings.filling, seed, [self.row])
        self.validator = Validator(model, batches["validation"])
        plan = [
            phases.phase("fine-tuning", model, batches["train"], steps, settings, self._observe)
        ]
        if (first := settings.examples.compile_reward_from) is not None:
            filler = Filler(model, self.toolchain, settings.filling, seed)
            plan[0] = phases.with_compile_reward(
                plan[0], batches["train"], filler, self.store, first
            )
        if count := settings.examples.pretrain_steps:
            early = batches["pretrain"]
            plan.insert(
                0, phases.phase("pre-training", model, early, count, settings, self._observe)
            )
        tuned, filler_name = KernelModel(model), settings.architecture.filler
        step_text = f"{settings.training.batch_size} rows, for a {filler_name} filler"
        lifecycle.log_plan(tuned, total, step_text, settings.optimizer.learning_rate)
        self.trainer = Trainer(tuned, plan, run, settings.training, merit=None)
        progress = self.trainer.train()
        lifecycle.export(run, tuned)

        scores = self.validator()
        self.validator.store(self.store, progress.step)
        drawn = self._sample(settings.count.count)
        known += memory.trained_on(source.name, [s.text for s in drawn]) if source else []
        results = self.trainer.results() | {
            **scores,
            **provenance.notes(kept["validation"]),
            "data": list(settings.data.data),
            **samples.summary(drawn, known),
        }
        finish(run, results, ({"text": s.text, "error": s.report.error} for s in drawn))
        if run.writer:
            plots.of_samples(run.outputs, drawn, splits["train"])
            plots.of_training(run.outputs)
        shown = [sample.text + "\n" for sample in samples.novel(drawn, known)[:1]]
        ending = (
            f"Validation loss {scores['validation_loss']:.3f}. The model is in {results['model']}."
        )
        return Result(results, "\n".join([*shown, samples.described(results), ending]))

    def _splits(self, corpus: Corpus) -> dict[str, list[Kernel]]:
        data = self.settings.data
        kernels, tally = corpus.prepare(data.data)
        splits = corpora.split(kernels, data) | {"pretrain": list[Kernel]()}
        sizes = ", ".join(
            f"{len(splits[name]):,} {name}" for name in ("train", "validation", "test")
        )
        logger.info("Data: %s: %s. %s", ", ".join(data.data), sizes, tally)
        if not splits["validation"]:
            raise InputError(
                f"{len(kernels)} kernels are too few to validate on; add --data=starter."
            )
        if data.pretrain_data:
            kernels, tally = corpus.prepare(data.pretrain_data, takes_c=True)
            held = {corpora.skeleton(k.text) for k in splits["validation"] + splits["test"]}
            splits["pretrain"] = [k for k in kernels if corpora.skeleton(k.text) not in held]
            logger.info("Pre-training data: %s", tally)
            if not splits["pretrain"]:
                raise InputError("All of --pretrain-data is held out from --data; give other data.")
        return splits

    def _observe(self) -> dict[str, float]:
        """Validates and, once there has been training, samples and notifies."""
        progress, observers = self.trainer.progress, self.settings.observers
        scores = self.validator()
        if not progress.step:
            return scores
        if drawn := self._sample(observers.epoch_samples):
            scores["compile_rate"] = samples.summary(drawn, ())["compile_rate"]
        for sample in drawn if observers.print_samples else ():
            logger.info("%s\n// %s", sample.text, sample.report.error or "It compiles.")
        loss = progress.loss_sum / progress.loss_tokens
        self.notify({"event": "epoch", "step": progress.step, "train_loss": loss, **scores})
        return scores

    def _sample(self, count: int) -> list[Filled]:
        step, found = self.trainer.progress.step, []
        shared = {"step": step, "model": "", "prompt": EMPTY_PROMPT}
        spaces = self.settings.count.spaces
        for part, ms in samples.drawn(self.filler, self.row, count, step, spaces):
            temperature = self.settings.filling.temperature
            samples.store_samples(
                self.store, "samples", part, **shared, temperature=temperature, ms=ms
            )
            found += part
        return found


def _starting_model(
    sizes: ArchitectureSettings, source: Source | None, kernels: list[Kernel], seed: int
) -> Synthesizer:
    if source:
        return Synthesizer.load(source)
    return Synthesizer.new(KernelTokenizer.learned(k.text for k in kernels).words, sizes, seed)
