"""BenchPress (Tsimpourlas et al., arXiv 2208.06555): `kcode kernel_synthesis train`.

Kernels that compile are rewritten in one style and tokenised. Spans of each are hidden behind
holes, and a model learns to fill them, after any pre-training on other code. It is scored by how
many of the kernels that it grows from an empty prompt compile, and how many of those are new.
"""

import dataclasses
import functools

from kcode.tasks.kernel_synthesis import memory, phases, tuning
from kcode.tasks.kernel_synthesis.filling import Filler
from kcode.tasks.kernel_synthesis.learning import with_rounds
from kcode.tasks.kernel_synthesis.prepare import RECIPE
from kcode.tasks.kernel_synthesis.presets import PRESETS
from kcode.tasks.kernel_synthesis.settings import TrainSettings
from kcode.tasks.kernel_synthesis.stores import digest
from kcode.tasks.kernel_synthesis.synthesizer import KernelModel, Synthesizer
from kcode.tasks.kernel_synthesis.tokenizer import KernelTokenizer
from kcode.tasks.kernel_synthesis.workshop import Sampling, Workshop
from kcode.training.driver import Recipe
from kcode.training.job import Job
from kcode.training.plan import Plan


def plan(job: Job[TrainSettings]) -> Plan:
    settings, examples, shop = job.settings, job.settings.examples, Workshop.opened(job)

    # The corpus, and a model whose vocabulary is its tokens.
    splits = tuning.split_corpus(shop.corpus, settings.data)
    if job.source:
        model = Synthesizer.load(job.source)
    else:
        words = KernelTokenizer.learned(k.text for k in splits["train"] + splits["pretrain"]).words
        model = Synthesizer.new(words, settings.architecture, job.seed)
    fingerprint = digest([[kernel.text for kernel in split] for split in splits.values()])[:16]
    provenance = job.remember(memory.examples_of(splits, fingerprint))
    job.depend_on({"model": model.fingerprint})
    kept = {name: provenance.held_out(name, splits[name]) for name in ("validation", "test")}
    splits |= {name: list(one.examples) for name, one in kept.items()}

    # Examples: kernels with holes, drawn anew at each step.
    batches = phases.batches_of(model, splits, shop.corpus, settings)
    notes = functools.partial(provenance.notes, kept["validation"])
    sampling = Sampling(job, shop, model, splits, batches["validation"], notes)

    # Pre-training, and then fine-tuning, which may pass over holes that are filled well already.
    planned, validate = [], sampling.validate
    if steps := examples.pretrain_steps:
        early = batches["pretrain"]
        planned.append(phases.phase("pre-training", model, early, steps, settings, validate))
    steps = settings.training.steps(batches["train"].steps_per_epoch)
    phase = phases.phase("fine-tuning", model, batches["train"], steps, settings, validate)
    if (first := examples.compile_reward_from) is not None:
        unaided = dataclasses.replace(settings.filling, guard=False)
        filler = Filler(model, shop.toolchain, unaided, job.seed)
        phase = phases.with_compile_reward(phase, batches["train"], filler, sampling.store, first)
    if settings.rounds.rollouts:  # Or the compiler's verdict gives it more kernels to learn.
        tools = shop.toolchain, sampling.store
        phase = with_rounds(phase, job.run, model, batches["train"], splits, *tools, settings)

    counts = {f"{name} kernels": len(kernels) for name, kernels in splits.items()}
    shown = functools.partial(phases.first_batch, model, batches.get("pretrain", batches["train"]))
    return Plan(
        KernelModel(model),
        [*planned, phase],
        sampling,
        counts,
        metric=None,
        first_batch=shown,
        hooks=sampling,
    )


train = Recipe(RECIPE, TrainSettings, PRESETS, plan, tuning.resolve, tuning.spare_files)
