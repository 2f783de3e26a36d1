"""A run's corpus, without the functions of the tasks that it holds out. Imports no JAX."""

import dataclasses
import functools
import hashlib
from pathlib import Path

from kcode.data.corpus import Corpus, Edit, find_corpora
from kcode.data.corpus_settings import CorpusSettings
from kcode.data.records import read_records
from kcode.data.splits import split_named
from kcode.environments.episode import Task
from kcode.environments.repository.copies import shape_of, without_tasks
from kcode.environments.repository.task_file import is_repository_task
from kcode.errors import InputError


def corpora_of(settings: CorpusSettings) -> tuple[Corpus, Corpus | None]:
    """As `find_corpora`, after `--tasks`."""
    train, validation = find_corpora(settings)
    return holding_out(train, settings), validation and holding_out(validation, settings)


def holding_out(corpus: Corpus, settings: CorpusSettings) -> Corpus:
    """It lacks every task that is not for training, as that was when its file was written."""
    if settings.tasks is None:
        return corpus
    tasks = []
    for record in read_records(Path(settings.tasks).expanduser()):
        if not is_repository_task(record):
            raise record.error("`kcode tasks` did not write it; give --tasks a file of that.")
        if split_named(record.text("split")) != "train":
            tasks.append(Task(record.where, "", record.text("code").replace("\r\n", "\n")))
    if not tasks:
        raise InputError(
            f"{settings.tasks} holds no task out of training. Write it again, with a "
            "--test-fraction above 0."
        )
    shapes = " ".join(sorted(shape_of(task.code) for task in tasks))
    fingerprint = hashlib.sha256(shapes.encode()).hexdigest()[:16]
    edit = Edit(functools.partial(without_tasks, tasks=tasks), fingerprint)
    return dataclasses.replace(corpus, edit=edit)
