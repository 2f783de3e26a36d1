"""Kernels as a run remembers them: by their skeletons, which outlast new names and literals."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kcode.errors import InputError
from kcode.runs.provenance import Examples, Provenance, RunRecord
from kcode.tasks.kernel_synthesis.corpus import FILE, TABLES, Kernel, skeleton
from kcode.tasks.kernel_synthesis.stores import Store, digest


def examples_of(splits: Mapping[str, Sequence[Kernel]], fingerprint: str) -> Examples[Kernel]:
    return Examples(
        "kernel_synthesis",
        fingerprint,
        {**splits, "train": [*splits.get("train", ()), *splits.get("pretrain", ())]},
        parts=lambda kernel: [digest(skeleton(kernel.text))],
        label=lambda kernel: kernel.name,
        reread=_members,
    )


def trained_on(model: str, texts: Sequence[str]) -> list[Kernel]:
    """Those that `model` was trained on, in its own run or in one that it started from."""
    kernels = [Kernel("", text, 0, None) for text in texts]
    found = Provenance.of_model(model, examples_of({}, "")).is_trained_on(kernels)
    return [kernel for kernel, is_found in zip(kernels, found, strict=True) if is_found]


def _members(run: RunRecord) -> Examples[Kernel]:
    """A run's corpus keeps the text of its kernels, whatever becomes of their files."""
    if not (path := Path(run.folder, FILE)).exists():
        raise InputError(f"{path} is missing.")
    splits: dict[str, list[Kernel]] = {}
    with Store(path, TABLES) as store:
        for row in store.rows("SELECT * FROM members ORDER BY id"):
            splits.setdefault(row["split"], []).append(Kernel(*(row[f] for f in Kernel._fields)))
    return examples_of(splits, str(run.fingerprint))
