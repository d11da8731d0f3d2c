"""A job leaves no thread running, and BLAS's own threads as they were."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import streampca
from streampca import _blas
from streampca._parallel import in_parallel
from tests.oracle import samples


def blas_counts():
    """Of NumPy's and SciPy's. Other tests may load libraries that bring their own."""
    return {library.get_num_threads() for library, _ in _blas._libraries()}


@pytest.fixture(scope="module")
def _blas_on_one_thread():
    """Not here."""


@pytest.fixture
def several_threads():
    """Skips where a limit of one thread would change nothing."""
    streampca.fit(samples(20, 3))  # loads SciPy's BLAS
    if max(blas_counts()) < 2:
        pytest.skip("BLAS has only one thread here")


class Watched:
    """An array that calls a function in the thread of each read."""

    def __init__(self, values, watch):
        self.values, self.watch = values, watch
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim

    def __getitem__(self, key):
        if threading.current_thread() is not threading.main_thread():
            self.watch()
        return self.values[key]


@pytest.mark.usefixtures("several_threads")
def test_overlapping_jobs_leave_the_blas_threads_as_they_were():
    x, before = samples(20_000, 30), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(streampca.fit, [x] * 12))
    assert threadpool_info() == before


@pytest.mark.usefixtures("several_threads")
def test_another_thread_can_limit_blas_after_a_job():
    def limited():
        with threadpool_limits(1):
            return blas_counts()

    streampca.fit(samples(200, 30))
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {1}


@pytest.mark.usefixtures("several_threads")
def test_a_cap_outlasts_the_job_that_began_first():
    before, second = blas_counts(), ExitStack()
    with ThreadPoolExecutor(1) as other:
        with _blas.blas_threads(1):
            other.submit(lambda: second.enter_context(_blas.blas_threads(1))).result()
        assert other.submit(blas_counts).result() == {1}
        other.submit(second.close).result()
        assert other.submit(blas_counts).result() == before
    assert blas_counts() == before


@pytest.mark.usefixtures("several_threads")
def test_a_cap_never_raises_a_limit():
    with threadpool_limits(1):
        with _blas.blas_threads(2):
            assert blas_counts() == {1}
        assert blas_counts() == {1}


@pytest.mark.usefixtures("several_threads")
def test_each_worker_has_blas_on_one_thread():
    seen = set()
    streampca.fit(Watched(samples(40_000, 64), lambda: seen.update(blas_counts())), workers=2)
    in_parallel(lambda _: seen.update(blas_counts()), range(4), 2)
    assert seen == {1}


def test_a_blas_with_a_setting_for_each_thread_is_capped_in_each(monkeypatch):
    class Mkl(threading.local):
        num_threads = 8

        def get_num_threads(self):
            return self.num_threads

        def set_num_threads(self, count):
            self.num_threads = count

    library, seen = Mkl(), set()
    monkeypatch.setattr(_blas, "_libraries", lambda: [(library, False)])
    streampca.fit(Watched(samples(40_000, 64), lambda: seen.add(library.num_threads)), workers=2)
    assert (seen, library.num_threads) == ({1}, 8)


@pytest.mark.parametrize("job", ["pass", "tiles"])
def test_a_signal_while_a_thread_starts_leaves_none_running(job, monkeypatch):
    started, start = [], threading.Thread.start

    def interrupted(thread):
        start(thread)
        started.append(thread)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            if job == "pass":
                streampca.fit(Watched(samples(100, 3), lambda: time.sleep(0.05)))
            else:
                in_parallel(time.sleep, [0.05, 0.05], 2)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert started
    assert not any(thread.is_alive() for thread in started)
