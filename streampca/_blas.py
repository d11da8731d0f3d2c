"""Limits the number of threads that BLAS starts, and checks that BLAS multiplies rightly.

Some releases of OpenBLAS give wrong products on some Arm processors, without any error. If only
NumPy's symmetric product (syrk) is wrong, `matmul` avoids it. Any other fault is refused.

With the OpenBLAS of NumPy's wheels, the limit is one for the whole process. So it also holds for
the program's other threads while a job runs. MKL and OpenMP builds are limited thread by thread.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from math import inf
from pathlib import Path
from threading import Lock, get_ident, local
from types import ModuleType

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from ._errors import StreamPCAError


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

    Every job and every worker starts here, so this also refuses a BLAS that is wrong.
    """
    check_blas()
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


def matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the product of two matrices, by a routine of BLAS that has passed its check.

    NumPy calls syrk whenever one matrix is the other's transpose in the same memory. So use this in
    place of `@` wherever that can happen, and for products that are made outside any job.
    """
    if left.dtype not in check_blas():
        return np.matmul(left, right)
    # Half of a matrix is not the transpose of the whole, so NumPy calls gemm. Nothing is copied.
    out, half = np.empty((len(left), right.shape[1]), np.result_type(left, right)), len(left) // 2
    np.matmul(left[:half], right, out=out[:half])
    np.matmul(left[half:], right, out=out[half:])
    return out


@cache
def check_blas() -> frozenset[np.dtype]:
    """Return the types in which NumPy's syrk is wrong, and raise if any other routine is wrong.

    The numbers are small and whole, so a right product is exact. NumPy multiplies integers without
    BLAS, which gives the result to expect.
    """
    # The known faults begin at up to 17 rows. Odd sizes also reach a kernel's code for its edges.
    whole = np.arange(35 * 9).reshape(35, 9) % 13 - 6
    exact, wrong = whole @ whole.T, set()
    with _capped(1), np.errstate(all="ignore"):
        for dtype in map(np.dtype, ("float32", "float64")):
            layouts = [whole.astype(dtype, order="C"), whole.astype(dtype, order="F")]
            copies, expected = [each.copy(order="K") for each in layouts], exact.astype(dtype)
            if not all(_gives(a, b.T, expected) for a in layouts for b in copies):
                raise _refusal(np, f"general product of {dtype} matrices (gemm)")
            if not all(_gives(a, a.T, expected) for a in layouts):
                wrong.add(dtype)
        _check_numpy_lapack()
        _check_scipy_blas(whole.astype(np.float64), exact)
    return frozenset(wrong)


def _gives(left: np.ndarray, right: np.ndarray, expected: np.ndarray) -> bool:
    # A routine that writes nothing must not pass on an earlier result that is still in memory.
    out = np.full(expected.shape, np.nan, left.dtype)
    return np.array_equal(np.matmul(left, right, out=out), expected)


def _check_numpy_lapack() -> None:
    """Refuse a wrong Cholesky factorization, which shows whether LAPACK's own syrk is right.

    The eigensolver shares that code, and cannot be kept from it. NumPy calls LAPACK in float64.
    """
    # Row i of the factor is i, repeated i times. Rows that were alike would hide a misplaced one.
    j = np.arange(1.0, 67)  # OpenBLAS may factor up to 64 rows without any matrix product
    i = j[:, None]
    try:
        error = abs(np.linalg.cholesky(np.minimum(i, j) * i * j) - i * (j <= i)).max()
    except np.linalg.LinAlgError:
        error = inf
    if not error < 1e-6:  # LAPACK multiplies by reciprocals, which are rounded
        raise _refusal(np, "Cholesky factorization (potrf)")


def _check_scipy_blas(a: np.ndarray, expected: np.ndarray) -> None:
    """Refuse a fault in the products on which SciPy's decompositions are built.

    Only float64 is checked. In float32, SciPy only makes forecasts, which an audit follows.
    """
    import scipy
    from scipy.linalg import blas

    upper = np.triu(expected)
    # Each is called as LAPACK calls it: syrk by the pivoted Cholesky, and syr2k by the eigensolver.
    for routine, found, wanted in (
        ("general product (dgemm)", blas.dgemm(1, a, a, trans_b=True), expected),
        ("symmetric product (dsyrk)", blas.dsyrk(1, a.T, trans=True), upper),
        ("symmetric product (dsyr2k)", blas.dsyr2k(0.5, a, a, lower=True), upper.T),
    ):
        if not np.array_equal(found, wanted):
            raise _refusal(scipy, routine)


def _refusal(package: ModuleType, routine: str) -> StreamPCAError:
    """Return the error for a wrong routine in the BLAS that NumPy or SciPy uses."""
    loaded = [library.info() for library, _ in _libraries()]
    # A wheel keeps its BLAS in its folder, or beside it as in numpy.libs. Otherwise it is shared.
    folder = str(Path(package.__path__[0]).resolve())
    libraries = [each for each in loaded if each["filepath"].startswith(folder)] or loaded
    names = " or ".join(
        f"{each['internal_api']} {each['version']} for "
        f"{each.get('architecture') or 'this processor'} ({each['filepath']})"
        for each in libraries
    )
    remedy = f"Install another version of {package.__name__}, or a build with another BLAS."
    if any(each["internal_api"] == "openblas" for each in libraries):
        remedy += (
            " On an Arm processor, you can instead set OPENBLAS_CORETYPE=NEOVERSEN1 in the "
            "environment before Python starts, which makes OpenBLAS use older code."
        )
    return StreamPCAError(
        f"The {routine} of {package.__name__} {package.__version__} gives wrong numbers on this "
        f"machine, so no result could be trusted. Its BLAS is {names or 'that of the system'}. "
        f"{remedy}"
    )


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
