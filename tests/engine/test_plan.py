from itertools import pairwise

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import streampca
from streampca._engine.plan import Capacity, OverBudget, Schedule, plan, shortened, spans_of, split
from streampca._protocols import Demand, Matrix
from tests.oracle import samples

DEMAND = Demand(rows=4096, per_row=4000, state=8_000_000, per_thread=100_000)


class Shaped(Matrix):
    """1000 bytes a row, never read."""

    def __init__(self, n, chunk=1):
        self.shape, self.dtype, self.chunks = (n, 1000), np.dtype("u1"), (chunk, 1)

    def read(self, samples, features, workspace):
        raise AssertionError("planning must not read")

    def stamp(self):
        return ""


@pytest.mark.parametrize(
    ("chunk", "memory", "expected"),
    [
        (1, 10**12, (4096, 4096, 4, 1)),  # more memory brings no speed
        (456, 10**12, (3648, 3648, 4, 1)),  # whole chunks
        (10_000, 10**12, (10_000, 3334, 4, 1)),  # a chunk is read once and worked on in slices
        (1, 60 * 10**6, (1024, 1024, 4, 1)),  # smaller blocks before fewer workers
        (1, 15 * 10**6, (1024, 1024, 1, 4)),  # threads share one state
        (10**6, 100 * 10**6, (62_500, 3907, 1, 4)),  # a chunk larger than the budget
        (1, 8_100_000, (16, 16, 1, 1)),
    ],
)
def test_choices(chunk, memory, expected):
    schedule = plan(Shaped(10**7, chunk), DEMAND, Capacity(memory, 4))
    assert (schedule.block, schedule.rows, schedule.workers, schedule.threads) == expected


@given(
    n=st.integers(0, 2**40),
    chunk=st.integers(1, 10**6),
    memory=st.integers(1, 10**9),
    cores=st.integers(1, 200),
)
def test_a_plan_fits_or_is_refused_with_a_size_that_does(n, chunk, memory, cores):
    matrix = Shaped(n, chunk)
    try:
        schedule = plan(matrix, DEMAND, Capacity(memory, cores))
    except OverBudget as refusal:
        assert refusal.needed > memory
        memory = refusal.needed
        schedule = plan(matrix, DEMAND, Capacity(memory, cores))
    assert schedule.memory <= memory
    assert schedule.workers * schedule.threads <= cores


@given(
    n=st.integers(0, 10**6),
    chunk=st.integers(1, 5000),
    parts=st.integers(1, 9),
    alignment=st.sampled_from([1, 777]),
)
def test_spans_cover_the_rows_and_end_on_edges(n, chunk, parts, alignment):
    spans = split(Shaped(n, chunk), 0, range(n), parts, alignment)
    assert (len(spans), spans[0].start, spans[-1].stop) == (parts, 0, n)
    for left, right in pairwise(spans):
        assert left.start <= left.stop == right.start
        if alignment > 1 or chunk * parts <= n:
            assert left.stop == n or left.stop % (alignment if alignment > 1 else chunk) == 0


@given(
    n=st.integers(0, 10**6),
    chunk=st.integers(1, 5000),
    workers=st.integers(1, 9),
    length=st.integers(1000, 10**5),
    alignment=st.sampled_from([1, 777]),
)
def test_a_cluster_s_spans_cover_the_rows(n, chunk, workers, length, alignment):
    matrix, schedule = Shaped(n, chunk), Schedule(0, 1000, 1000, workers, 1, 0, length, length)
    spans = spans_of(matrix, schedule, range(n), alignment)
    short = shortened(matrix, schedule, spans, alignment)
    assert len(spans) <= 9 * workers
    assert max(map(len, short)) < length + 2 * alignment
    for each in (spans, short):
        assert (each[0].start, each[-1].stop) == (0, n)
        for left, right in pairwise(each):
            assert left.start < left.stop == right.start < right.stop
            assert left.stop % alignment == 0


@pytest.mark.parametrize("workers", [2, 5, 100])
@pytest.mark.parametrize("slow", [0, -1])
def test_a_thread_at_a_third_of_its_speed_hardly_delays_a_pass(workers, slow):
    matrix, speeds, ends = Shaped(10**9), np.ones(workers), np.zeros(workers)
    speeds[slow] = 1 / 3
    schedule = plan(matrix, DEMAND, Capacity(10**9, workers, slot=10**9))
    for span in spans_of(matrix, schedule, range(10**9)):
        ends[ends.argmin()] += len(span) / speeds[ends.argmin()]
    assert ends.max() <= 1.2 * 10**9 / speeds.sum()


@pytest.mark.parametrize(("n", "slot"), [(10**5, 10**9), (10**9, 4 * 10**7)])
def test_large_states_get_one_span_for_each_thread(n, slot):
    schedule = plan(Shaped(n), DEMAND, Capacity(10**9, 4, slot))
    assert len(spans_of(Shaped(n), schedule, range(n))) == 4


def test_a_pass_fetches_no_chunk_twice():
    fetched = []

    class Counting(zarr.storage.MemoryStore):
        async def get(self, key, prototype, byte_range=None):
            fetched.append(key)
            return await super().get(key, prototype, byte_range)

    array = zarr.create_array(Counting(), data=samples(30_000, 70), chunks=(1700, 40))
    model, source = streampca.fit(array, 3), streampca.open(array)
    fetched.clear()
    model.project(source, workers=3)
    chunks = [key for key in fetched if key.startswith("c/")]
    assert len(chunks) == len(set(chunks)) == 18 * 2
