"""A pass over a Dask array, as part of the array's own graph.

Dask then computes each chunk once, and folds it where it lies. A span here is a few blocks, since
a task gets all its input before it starts.
"""

import pickle
from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any, TypeVar

from dask.delayed import delayed

from .._protocols import SAMPLES
from . import remote
from .desk import Desk
from .loop import Task, Writing
from .plan import Capacity

T = TypeVar("T")

_SPAN = 2**26  # bytes: enough that a state of its own costs a span little
_STAGES = 16  # in a pass, each ending with a checkpoint


def tree(merge: Callable[[T, T], T], states: list[T]) -> T:
    """Merge neighbours. The shape depends on the count alone, so the bits do too."""
    if len(states) == 1:
        return states[0]
    half = ceil(len(states) / 2)
    return merge(tree(merge, states[:half]), tree(merge, states[half:]))


def pieces(task: Task[Any], capacity: Capacity) -> list[range]:
    """Short spans in place of the task's long ones."""
    matrix, schedule = task.matrix, task.schedule
    row_bytes = matrix.shape[1 - schedule.axis] * matrix.dtype.itemsize
    length = max(min(_SPAN, (capacity.slot or 0) // 8) // row_bytes, schedule.block)
    alignment = task.pass_.sink.alignment if isinstance(task.pass_, Writing) else 1
    found = []
    for span in task.spans:
        start = span.start
        while start < span.stop:
            stop = matrix.block_end(schedule.axis, start, length)
            found.append(range(start, min(ceil(stop / alignment) * alignment, span.stop)))
            start = found[-1].stop
    return found or task.spans


def submit(task: Task[Any], lazy: Any, payload: Any, desk: Desk, most: int | None) -> Any:
    """The future of the state. At most `most` spans are under way at once, if given."""
    spans, whole = task.spans, range(task.spans[0].start, task.spans[-1].stop)

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        return delayed(function)(payload, *arguments, dask_key_name=desk.key(function.__name__))

    keeper = task.checkpoint.keeper(whole) if task.checkpoint else None
    total, done = None, whole.start
    if keeper:
        state, done = keeper.restore(task.pass_.empty())
        desk.advance(done - whole.start)
        if done > whole.start:
            total = desk.submit("restored", pickle.loads, pickle.dumps(state, 5))
    values = _values(lazy, task.schedule.axis, whole, spans)
    size, saved = most or ceil(len(spans) / _STAGES), done
    for first in range(0, len(spans), size):
        stage = range(first, min(first + size, len(spans)))
        if (stop := spans[stage[-1]].stop) <= done and total is not None:
            continue
        part = tree(
            partial(call, remote.merge), [call(remote.fold, spans[i], values[i]) for i in stage]
        )
        total = part if total is None else call(remote.merge, total, part)
        if keeper and (stop == whole.stop or stop - saved >= len(whole) // _STAGES):
            total, saved = call(remote.keep, total, keeper, stop), stop
        if most:
            total = desk.compute(total)
            desk.result(desk.submit("wait", type, total))  # the state itself stays where it is
    return desk.compute(total)


def _values(lazy: Any, axis: int, whole: range, spans: list[range]) -> Any:
    """One delayed array for each span."""
    rows = slice(whole.start, whole.stop)
    lazy = lazy[rows] if axis == SAMPLES else lazy[:, rows]
    chunks = {axis: tuple(map(len, spans)), 1 - axis: -1}
    return lazy.rechunk(chunks, method="tasks").to_delayed().ravel()
