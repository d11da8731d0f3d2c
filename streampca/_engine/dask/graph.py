"""Merges states in a tree, and runs a pass over a Dask array as part of the array's own graph.

Dask then computes each chunk once, and folds it where it lies.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import ceil
from typing import Any, TypeVar

from dask.delayed import delayed

from ..._protocols import SAMPLES
from ..loop import Task
from . import worker
from .driver import Driver

T = TypeVar("T")

# The usual number of stages in a pass. The driver gets a state from each, and can then save a
# checkpoint.
_STAGES = 16


def tree(merge: Callable[[T, T], T], states: Iterator[T], count: int) -> T:
    """Merge `count` states in a balanced tree, as they come.

    The tree's shape depends only on the count, so the result has the same bits in every run.
    """
    if count == 1:
        return next(states)
    half = ceil(count / 2)
    return merge(tree(merge, states, half), tree(merge, states, count - half))


def stages(
    task: Task[Any], payload: Any, driver: Driver, most: int | None, done: int
) -> Iterator[tuple[int, Any]]:
    """Yield the end row and the future of each stage that ends after the row `done`.

    Dask decides how much of one graph runs at once. So if only `most` spans may be under way, the
    pass is submitted as many graphs.
    """
    spans, values = task.spans, _values(task)

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        return delayed(function)(payload, *arguments, dask_key_name=driver.key(function.__name__))

    def merged(stage: range) -> Any:
        states = (call(worker.fold, spans[at], values[at]) for at in stage)
        return tree(partial(call, worker.merge), states, len(stage))

    size = 1 if task.driver_writes else most or ceil(len(spans) / _STAGES)
    left = [stage for stage in _batches(range(len(spans)), size) if spans[stage[-1]].stop > done]
    for batch in _batches(left, most // size if most else len(spans)):
        futures = driver.compute(list(map(merged, batch)))[::-1]
        for stage in batch:
            yield spans[stage[-1]].stop, futures.pop()  # a future that is kept keeps its result


def _batches(items: Any, size: int) -> list[Any]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _values(task: Task[Any]) -> Any:
    """Return one delayed array for each span."""
    lazy, axis = task.matrix.lazy(), task.schedule.axis
    rows = slice(task.spans[0].start, task.spans[-1].stop)
    lazy = lazy[rows] if axis == SAMPLES else lazy[:, rows]
    chunks = {axis: tuple(map(len, task.spans)), 1 - axis: -1}
    return lazy.rechunk(chunks, method="tasks").to_delayed().ravel()
