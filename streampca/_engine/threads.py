"""Runs a pass on threads of this process, one for each span."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, reduce
from threading import Event, Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from .._protocols import State
from .loop import Abandoned, Task, run_span
from .plan import Capacity


@dataclass(frozen=True)
class Threads:
    capacity: Capacity

    def run(self, task: Task[State], advance: Callable[[int], None]) -> State:
        monitor = _Monitor(advance)
        with blas_threads(1), ThreadPoolExecutor(len(task.spans)) as pool:
            try:
                futures = [pool.submit(run_span, task, span, monitor) for span in task.spans]
                # A signal may land on any thread, and is handled only when this one wakes.
                while wait(futures, 0.1, FIRST_EXCEPTION).not_done:
                    if any(future.done() and future.exception() for future in futures):
                        break
            finally:
                monitor.stop.set()
        for future in futures:
            if not isinstance(future.exception(), Abandoned):
                future.result()
        return reduce(task.pass_.merge, [future.result() for future in futures])


@dataclass(frozen=True)
class _Monitor:
    advance: Callable[[int], None]
    stop: Event = field(default_factory=Event)

    def stopping(self) -> bool:
        return self.stop.is_set()


def threads_for(order: int, cores: int) -> int:
    """For BLAS between passes. On a busy machine its threads make a small eigenproblem crawl."""
    return cores if order > 1024 else 1


_lock = Lock()
_limits: list[int] = []
_restorers: list[Any] = []


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Cap the threads of BLAS.

    The setting is process-wide, so jobs that overlap share it: the lowest cap holds, and the last
    job to end puts back what the first one found.
    """

    def settle() -> None:
        if _restorers:
            _restorers.pop().restore_original_limits()
        if _limits:
            _restorers.append(_blas().limit(limits=min(_limits)))

    with _lock:
        _limits.append(count)
        settle()
    try:
        yield
    finally:
        with _lock:
            _limits.remove(count)
            settle()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  # SciPy brings a BLAS of its own, which must be loaded first

    return ThreadpoolController().select(user_api="blas")
