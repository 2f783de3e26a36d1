import asyncio

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from kcode.runs.checkpoints import array_store
from kcode.runs.checkpoints.manager import Checkpoints
from tests.runs.checkpoints.scenarios import bits, like, sample, save


def test_plain_orbax_opens_a_checkpoint(tmp_path):
    with Checkpoints(tmp_path, keep_last=1) as checkpoints:
        save(checkpoints, 5)
    how = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in sample(5)}
    assert bits(ocp.PyTreeCheckpointer().restore(tmp_path / "5", restore_args=how)) == bits(
        sample(5)
    )


def test_names_may_look_like_paths_or_numbers(tmp_path):
    names = ["a", "a/b", "a.b", "a/0", "0", "é x:0"]
    arrays = {name: np.full(2, value, np.int32) for value, name in enumerate(names)}
    array_store.begin_write(epath.Path(tmp_path), jax.device_put(arrays))()
    array_store.merge(epath.Path(tmp_path))
    assert bits(array_store.read(epath.Path(tmp_path), like(arrays))) == bits(arrays)


def test_works_inside_a_notebooks_event_loop(tmp_path):
    async def cell():
        with Checkpoints(tmp_path, keep_last=1) as checkpoints:
            save(checkpoints, 1)
            return checkpoints.restore(1, like(sample(1)))

    assert bits(asyncio.run(cell())) == bits(sample(1))


def test_only_the_noise_of_abandoned_writes_is_dropped(monkeypatch):
    class Failing:
        def __init__(self, message):
            self.message = message

        def __del__(self):
            raise RuntimeError(self.message)

    reported = []
    monkeypatch.setattr("sys.unraisablehook", lambda seen: reported.append(str(seen.exc_value)))
    with array_store.quiet():
        Failing("Event loop is closed")
        Failing("Another fault")
    Failing("Event loop is closed")
    assert reported == ["Another fault", "Event loop is closed"]
