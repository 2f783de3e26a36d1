"""Small task files for the tests of reading and splitting."""

import json

from kcode.config.command import Call
from kcode.environments.programs.functions import Functions
from kcode.rollouts.samples import read_samples
from kcode.tasks.mbpp.data import load_tasks
from kcode.tasks.mbpp.data_settings import DataSettings


def row(number, **fields):
    """A task in MBPP's layout. A field given as `...` is left out."""
    usual = {
        "task_id": number,
        "text": f"Return {number}.",
        "code": f"def f():\n    return {number}",
        "test_list": [f"assert f() == {number}"],
    }
    return {name: value for name, value in (usual | fields).items() if value is not ...}


def write(path, rows):
    path.write_text("".join(json.dumps(each) + "\n" for each in rows))
    return path


def load(path, rows=None, **flags):
    """The tasks at `path`, which is first written if `rows` are given."""
    return load_tasks(DataSettings(data=str(path if rows is None else write(path, rows)), **flags))


def samples_in(path, tasks):
    """The task and the program of each record, as `score` reads them."""
    episodes = read_samples(Call(), str(path), Functions(None), tasks.by_id, tasks.name)
    return [(episode.task, episode.code) for episode in episodes]


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
