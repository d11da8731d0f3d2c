"""Limits the number of threads that BLAS starts."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from math import inf
from threading import Lock, get_ident, local

from threadpoolctl import LibController, ThreadpoolController


class _Thread(local):
    cap: float = inf  # the lowest cap that this thread has set


_NO_CHANGE = nullcontext()
_this_thread, _lock = _Thread(), Lock()
_caps: dict[tuple[LibController, int | None], list[int]] = {}
"""The thread count that was found, followed by each cap now in force. The key is a library and a
thread's id, or None for the id if all threads share the library's setting."""


def blas_threads(count: int) -> AbstractContextManager[None]:
    """Cap the threads of BLAS for the calls of this thread. A lower limit stays as it is.

    Where the setting is process-wide, jobs that overlap share it: the lowest cap holds, and the
    last job to end puts back what the first one found.
    """
    return _NO_CHANGE if _this_thread.cap <= count else _capped(count)


@contextmanager
def _capped(count: int) -> Iterator[None]:
    keys = [(library, None if shared else get_ident()) for library, shared in _libraries()]
    outer, capped = _this_thread.cap, []
    try:
        with _lock, _leaving_others_free():
            for key in keys:
                counts = _caps.setdefault(key, [current := key[0].get_num_threads()])
                counts.append(count)
                capped.append(key)
                if count < current:
                    key[0].set_num_threads(count)
        _this_thread.cap = count
        yield
    finally:
        _this_thread.cap = outer
        with _lock, _leaving_others_free():
            for key in capped:
                found, *caps = _caps.pop(key)
                caps.remove(count)
                if caps:
                    _caps[key] = [found, *caps]
                if (limit := min([found, *caps])) > count:
                    key[0].set_num_threads(limit)


def suited_to(order: int) -> AbstractContextManager[None]:
    """Limit BLAS to one thread if a matrix of this order is small.

    More threads gain little there. They spin after use, taking a core from the next pass, and on a
    busy machine they wait for each other so often that an eigenproblem takes ten times as long.
    """
    return blas_threads(1) if order <= 1024 else _NO_CHANGE


@cache
def _leaving_others_free() -> AbstractContextManager[object]:
    """Return a context whose exit lets other threads set BLAS's limit again.

    In threadpoolctl 3.8, the thread that sets OpenBLAS's count shuts out all other threads until it
    exits a limit. This context is a limit on no library, so its exit changes nothing else.
    """
    return _controller().select().limit()


@cache
def _libraries() -> list[tuple[LibController, bool]]:
    """Return each BLAS library, and whether all threads share its setting."""
    libraries = _controller().select(user_api="blas").lib_controllers
    return [(library, not _per_thread(library)) for library in libraries]


def _per_thread(library: LibController) -> bool:
    """Return whether threadpoolctl limits this library only for the calling thread."""
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # SciPy brings a BLAS of its own, which must be loaded first

    return ThreadpoolController()
