"""Opens a trained model for the verbs that use one, with its compilers and its run's corpus."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from kcode.data.text_files import read_text
from kcode.errors import InputError
from kcode.execution.opencl.toolchain import Toolchain
from kcode.models.sources import locate
from kcode.runs.checkpoints.manager import Checkpoints
from kcode.runs.folder import read_config, run_folder_of
from kcode.runs.outputs import Outputs
from kcode.runs.storage import as_path
from kcode.tasks.kernel_synthesis import corpus as corpora
from kcode.tasks.kernel_synthesis.corpus import Corpus, Kernel
from kcode.tasks.kernel_synthesis.prepare import RECIPE, open_toolchain
from kcode.tasks.kernel_synthesis.presets import SEARCH_DEFAULTS
from kcode.tasks.kernel_synthesis.settings import UsingSettings
from kcode.tasks.kernel_synthesis.stores import local_folder
from kcode.tasks.kernel_synthesis.synthesizer import Synthesizer
from kcode.training import defaults
from kcode.training.devices.mesh import using_devices
from kcode.training.trainer import restore_weights


@dataclasses.dataclass(frozen=True)
class Trained:
    """`folder` is for results. There is a `corpus` only if the model lies in its run."""

    model: Synthesizer
    toolchain: Toolchain
    folder: Path
    corpus: Corpus | None
    prompt: str
    outputs: Outputs

    def kernels(self, *splits: str) -> list[Kernel]:
        """By default, those that the model was trained on."""
        return self.corpus.members(*splits or ("train", "pretrain")) if self.corpus else []

    def write_kernel(self, name: str, text: str, *comments: str) -> None:
        content = "".join(f"// {line}\n" for line in comments) + text + "\n"
        self.outputs.write(name, content.encode(), optional=True)


def using_values(given: Mapping[str, Any], searches: bool = True) -> dict[str, Any]:
    """The flags with `model` and `output_dir` settled, over what suits the run's preset."""
    values = defaults.inference_values(RECIPE, given, {}, ["preset"])
    usual = SEARCH_DEFAULTS[values.get("preset") or "quick"]
    return {name: v for name, v in usual.items() if searches or name == "guard"} | values


@contextlib.contextmanager
def open_trained(settings: UsingSettings) -> Iterator[Trained]:
    name, step = str(settings.trained.model), settings.trained.checkpoint_step
    folder, prompt = local_folder(str(settings.common.output_dir)), settings.trained.prompt
    if os.path.isfile(os.path.expanduser(prompt)):
        prompt = read_text(Path(prompt).expanduser())
    run = run_folder_of(name)
    run = run if run and read_config(run) else None
    with (
        using_devices(settings.devices, settings.common.cache_path),
        contextlib.ExitStack() as stack,
    ):
        if jax.process_count() > 1:
            raise InputError("Only `train` runs on several hosts; run this on one.")
        toolchain = stack.enter_context(open_toolchain(settings.tools))
        model = Synthesizer.load(locate(name, None, settings.common.cache_path))
        if step:
            _restore(model, run, step)
        corpus = None
        if run and Path(run, corpora.FILE).exists():
            corpus = stack.enter_context(corpora.open_corpus(Path(run), toolchain))
        # Before any store is made there, which would pass it off as an older folder of kcode's.
        (outputs := Outputs(as_path(str(folder)))).claim()
        yield Trained(model, toolchain, folder, corpus, prompt, outputs)


def _restore(model: Synthesizer, run: str | None, step: int) -> None:
    if run is None:
        raise InputError("--checkpoint-step needs a run folder as --model.")
    with Checkpoints(as_path(run) / "checkpoints", keep_last=1) as checkpoints:
        if step not in (steps := checkpoints.steps()):
            raise InputError(f"{run} has no checkpoint of step {step}; it has {steps}.")
        restore_weights(model.generator.variables, checkpoints, step)
    model.fingerprint += f" at step {step}"
