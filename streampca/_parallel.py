"""Runs work on several threads, all of which have ended when the call returns."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from ._blas import blas_threads
from ._signals import uninterrupted

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Return the function's result for each item, in order, found on up to `threads` threads."""
    if threads == 1 or len(items) == 1:
        return [function(item) for item in items]
    return [future.result() for future in on_threads(function, items, threads)]


def on_threads(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    stop: Callable[[], None] = lambda: None,
    *,
    first_here: bool = False,
) -> list[Future[R]]:
    """Call a function on each item, with BLAS on one thread, and return the finished futures.

    After an error or a signal, `stop` is called, to ask the other calls to end early. With
    `first_here` the calling thread takes the first item. That saves starting a thread and waking
    this one, but a signal may then cut that call short at any point.
    """

    def call(item: T) -> R:
        try:
            with blas_threads(1):  # some builds take their limit from the thread that calls them
                return function(item)
        except BaseException:
            stop()
            raise

    others = list(items)
    own = [others.pop(0)] if first_here else []
    with blas_threads(1), ThreadPoolExecutor(threads) as pool:
        try:
            # The pool would not wait for a thread whose start was cut short by a signal.
            with uninterrupted():
                futures = [pool.submit(call, item) for item in others]
            futures[:0] = [_called(call, item) for item in own]
            # A signal may land on any thread, and is handled only when this one wakes.
            while wait(futures, 0.1).not_done:
                pass
        finally:
            stop()
    return futures


def _called(function: Callable[[T], R], item: T) -> Future[R]:
    future: Future[R] = Future()
    try:
        future.set_result(function(item))
    except Exception as error:
        future.set_exception(error)
    return future
