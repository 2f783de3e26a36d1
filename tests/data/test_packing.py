import collections

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from kcode.data.batch import Example
from kcode.data.packing import Packer, pack


def examples_of(sizes):
    """An example's ids are all its index plus one."""
    return [Example([i] * a, i, [i] * b, a) for i, (a, b) in enumerate(sizes, 1)]


def test_the_worked_example():
    a, b, c, d, e, x, y, z = range(1, 9)
    batch = pack([Example([a, b], c, [x, y], 2), Example([d], e, [z], 1)], [0, 0], (1, 4, 4))
    assert np.array(batch.context[:3])[:, 0].tolist() == [[a, b, d, 0], [1, 1, 2, 0], [0, 1, 0, 0]]
    assert np.array(batch.target[:3])[:, 0].tolist() == [[c, x, e, 0], [1, 1, 2, 0], [2, 3, 1, 0]]
    assert batch.labels.tolist() == [[x, y, z, 0]]


@settings(max_examples=10)
@given(
    sizes=st.lists(st.tuples(st.integers(0, 90), st.integers(1, 200)), min_size=1, max_size=40),
    batch_size=st.integers(1, 12),
    multiple=st.sampled_from([1, 3, 8]),
)
def test_an_epoch_holds_every_token_once_whatever_the_devices(sizes, batch_size, multiple):
    packer, on_one = (Packer(examples_of(sizes), batch_size, m, seed=3) for m in (multiple, 1))
    counts = np.zeros((2, len(sizes) + 1), int)
    for step in range(packer.steps_per_epoch, 2 * packer.steps_per_epoch):
        batch = packer.batch(step)
        assert len(batch.labels) % multiple == 0
        assert packer.members(step).tolist() == on_one.members(step).tolist()
        assert 1 <= len(packer.members(step)) <= batch_size
        for side, ids in enumerate([batch.context.ids, batch.labels]):
            counts[side] += np.bincount(ids.ravel(), minlength=len(sizes) + 1)
    assert counts[:, 1:].T.tolist() == [list(size) for size in sizes]


def test_batches_are_a_function_of_seed_and_step_and_mostly_not_padding():
    random = np.random.RandomState(0)
    sizes = np.transpose([random.randint(15, 40, 370), random.lognormal(3.9, 0.6, 370)]).astype(int)
    packer, same, other = (Packer(examples_of(sizes), 16, seed=seed) for seed in (0, 0, 1))
    batches = [packer.batch(step) for step in range(48)]
    np.testing.assert_equal(same.batch(47), batches[47])
    assert set(other.members(0)) != set(packer.members(0))
    epochs = [{frozenset(packer.members(s)) for s in range(e, e + 24)} for e in (0, 24)]
    assert not epochs[0] & epochs[1]
    assert len({(batch.context.ids.shape, batch.labels.shape) for batch in batches}) == 1
    assert np.mean([batch.labels > 0 for batch in batches]) > 0.8


def test_seeds_share_a_shape_that_few_batches_outgrow():
    random = np.random.RandomState(0)
    sizes = np.transpose([random.randint(15, 40, 370), random.lognormal(3.9, 0.6, 370)]).astype(int)
    packers = [Packer(examples_of(sizes), 16, seed=seed) for seed in (1, 2, 3)]
    shapes = collections.Counter(
        (batch.context.ids.shape, batch.labels.shape)
        for packer in packers
        for batch in map(packer.batch, range(100))
    )
    # Each of two streams outgrows the longest of 256 planned batches once in 257: 2.3 of these.
    assert max(shapes.values()) >= 294
