"""Runs a pass on threads of this process, one for each span."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from traceback import clear_frames

from .._blas import blas_threads
from .._parallel import on_threads
from .._protocols import State
from .loop import Abandoned, Task, run_span


def run_on_threads(task: Task[State], advance: Callable[[int], None], first_here: bool) -> State:
    """Run each span on a thread, and return the merged state.

    With `first_here`, the calling thread takes the first span, as `on_threads` describes.
    """
    monitor, team = _Monitor(advance), len(task.spans)
    if first_here and team == 1:
        with blas_threads(1):
            return run_span(task, task.spans[0], monitor)
    futures = on_threads(
        lambda span: run_span(task, span, monitor, team),
        task.spans,
        team,
        monitor.stop,
        first_here=first_here,
    )
    for future in futures:
        if (error := future.exception()) and not isinstance(error, Abandoned):
            # The caller may try again, and these frames would keep the states alive.
            for each in futures:
                clear_frames(getattr(each.exception(), "__traceback__", None))
            raise error
    return reduce(task.pass_.merge, [future.result() for future in futures])


@dataclass
class _Monitor:
    advance: Callable[[int], None]
    stopped: bool = False

    def stop(self) -> None:
        self.stopped = True

    def stopping(self) -> bool:
        return self.stopped
