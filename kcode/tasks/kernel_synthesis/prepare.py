"""`corpus`: prepare kernels in a run folder, without training, and say what became of them."""

from collections.abc import Mapping
from typing import Any

from kcode.config.command import Call, Result
from kcode.data.hub import absolute_name
from kcode.execution.opencl.toolchain import Toolchain
from kcode.execution.settings import SandboxSettings
from kcode.execution.workers import worker_count
from kcode.runs.folder import RunFolder
from kcode.tasks.kernel_synthesis import corpus as corpora
from kcode.tasks.kernel_synthesis import plots
from kcode.tasks.kernel_synthesis.settings import CorpusSettings, ToolSettings
from kcode.tasks.kernel_synthesis.stores import local_folder
from kcode.training.defaults import output_dir

RECIPE = "kernel_synthesis"
EXPORT = "corpus.jsonl"
# What a folder may hold before a run starts in it.
SPARE = (corpora.FILE, f"{corpora.FILE}-journal", EXPORT, "plots")


def prepare(call: Call) -> Result:
    settings = CorpusSettings.from_flat(call.given)
    folder = local_folder(output_dir(RECIPE, call.given))
    with (
        RunFolder(str(folder), spare=SPARE) as run,
        open_toolchain(settings.tools) as toolchain,
        corpora.open_corpus(folder, toolchain) as corpus,
    ):
        kernels, tally = corpus.prepare(settings.data.data)
        run.write_jsonl(EXPORT, (kernel._asdict() for kernel in kernels))
        plots.of_samples(run.outputs, [], kernels)
    values = {"files": tally.files, "kernels": tally.kept, "rejected": tally.rejected.counts}
    values |= {"skipped": tally.skipped.counts, "corpus": str(folder / EXPORT)}
    return Result(values, f"{tally}\nThey are in {folder / EXPORT}.")


def open_toolchain(settings: ToolSettings) -> Toolchain:
    return Toolchain(worker_count(SandboxSettings(workers=settings.workers)), settings.clang)


def absolute(values: Mapping[str, Any]) -> dict[str, list[str]]:
    """The data's paths, so that a run can be resumed from any working directory."""
    return {
        key: [n if n.lower() in ("starter", "") else absolute_name(n) for n in values[key]]
        for key in ("data", "pretrain_data")
        if key in values
    }
