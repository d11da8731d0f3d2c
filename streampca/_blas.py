"""How many threads BLAS may start of its own."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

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


def suited_to(order: int) -> AbstractContextManager[None]:
    """One thread for small matrices.

    More gain little there. They spin after use, taking a core from the next pass, and on a busy
    machine they wait for each other so often that an eigenproblem takes ten times as long.
    """
    return blas_threads(1) if order <= 1024 else nullcontext()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  # SciPy brings a BLAS of its own, which must be loaded first

    return ThreadpoolController().select(user_api="blas")
