"""Runs a pass on threads of this process, one for each span."""

from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import reduce
from threading import Event
from traceback import clear_frames

from .._blas import blas_threads
from .._protocols import State
from .loop import Abandoned, Task, run_span
from .plan import Capacity


@dataclass(frozen=True)
class Threads:
    capacity: Capacity

    def run(self, task: Task[State], advance: Callable[[int], None]) -> State:
        monitor, team = _Monitor(advance), len(task.spans)
        with blas_threads(1), ThreadPoolExecutor(team) as pool:
            try:
                futures = [pool.submit(run_span, task, span, monitor, team) for span in task.spans]
                # A signal may land on any thread, and is handled only when this one wakes.
                while wait(futures, 0.1, FIRST_EXCEPTION).not_done:
                    if any(future.done() and future.exception() for future in futures):
                        break
            finally:
                monitor.stop.set()
        for future in futures:
            if (error := future.exception()) and not isinstance(error, Abandoned):
                # The caller may try again, and these frames would keep the states alive.
                for each in futures:
                    clear_frames(getattr(each.exception(), "__traceback__", None))
                raise error
        return reduce(task.pass_.merge, [future.result() for future in futures])


@dataclass(frozen=True)
class _Monitor:
    advance: Callable[[int], None]
    stop: Event = field(default_factory=Event)

    def stopping(self) -> bool:
        return self.stop.is_set()
