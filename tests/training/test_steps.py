import threading

import numpy as np

from kcode.training.phases import Phase, Progress
from kcode.training.steps import Steps


def test_each_batch_is_packed_once_and_before_it_is_asked_for(monkeypatch):
    monkeypatch.setattr("kcode.training.steps._packs_ahead", lambda: True)
    packed, ready = [], [threading.Event() for _ in range(7)]

    def batch(step):
        packed.append(step)
        ready[step].set()
        return np.array([step])

    progress = Progress(phase_step=1)
    steps = Steps(Phase("toy", 7, 3, dict, None, batch, float, dict), progress, 3, {})
    for first in 1, 4:
        progress.phase_step = first
        steps.on_epoch_begin()
        for index in range(3):
            assert (first, index) == (1, 0) or ready[first + index].wait(30)
            assert steps[index][0].item() == first + index
    assert packed == [1, 2, 3, 4, 5, 6]
