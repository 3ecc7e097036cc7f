import tracemalloc

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from replaybench.core.batches import Batch
from replaybench.core.buffer import Buffer
from replaybench.selectors.first_per_class import FirstPerClass
from replaybench.selectors.reservoir import Reservoir
from replaybench.settings import Settings


def empty(capacity, seed=0, selector=Reservoir):
    rng = np.random.default_rng(seed)
    return Buffer(capacity, selector(Settings(buffer=capacity), 3, None, rng), rng)


def arrivals(start, end):
    return Batch.arriving(np.arange(start, end), np.arange(start, end) % 3)


def test_a_reservoir_keeps_early_and_late_samples_equally_often():
    counts = np.zeros(30)
    for seed in range(3000):
        buffer = empty(5, seed)
        for start in (0, 10, 20):
            buffer.offer(arrivals(start, start + 10), 0)
        counts[buffer.contents().ids] += 1
    assert counts.sum() == 15_000
    assert stats.chisquare(counts).pvalue > 0.01


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.integers(1, 12), st.lists(st.integers(1, 15), min_size=1, max_size=6), st.integers(0, 20))
def test_each_slot_holds_one_sample_with_its_label_segment_and_logits(capacity, sizes, wanted):
    buffer, ends = empty(capacity), np.cumsum(sizes)
    buffer.keep_logits(1, torch.device("cpu"))
    for segment, (end, size) in enumerate(zip(ends, sizes, strict=True)):
        batch = arrivals(end - size, end)
        buffer.offer(batch, segment, torch.tensor(batch.ids[:, None]).float())
    held = buffer.contents()
    assert len(set(held.ids)) == len(buffer) == min(capacity, ends[-1])
    assert (held.labels == held.ids % 3).all()
    assert buffer.logits[held.slots, 0].tolist() == held.ids.tolist()
    earlier = set(held.ids[held.ids < ends[0]])
    for pool, drawn in (
        (set(held.ids), buffer.draw(wanted)),
        (earlier, buffer.draw(wanted, before=1)),
    ):
        assert len(set(drawn.ids) & pool) == len(drawn) == min(wanted, len(pool))


def test_replay_is_uniform():
    buffer = empty(20)
    buffer.offer(arrivals(0, 20), 0)
    drawn = np.concatenate([buffer.draw(5).ids for _ in range(2000)])
    assert stats.chisquare(np.bincount(drawn)).pvalue > 0.01


def test_first_per_class_keeps_the_earliest():
    buffer = empty(7, selector=FirstPerClass)
    buffer.offer(Batch.arriving(np.arange(8), np.array([0, 0, 0, 2, 1, 2, 2, 0])), 0)
    assert buffer.contents().ids.tolist() == [0, 1, 3, 4, 5]


def test_a_steps_upkeep_allocates_nothing_the_size_of_the_buffer():
    buffer = empty(100_000)
    buffer.offer(arrivals(0, 100_000), 0)
    tracemalloc.start()
    buffer.offer(arrivals(100_000, 100_010), 0)
    assert len(buffer.draw(10)) == 10
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000  # a mask of the slots alone would take 100,000 bytes
