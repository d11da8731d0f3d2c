"""The covariance solver: one read into a d × d matrix, then its eigendecomposition."""

from dataclasses import replace

import numpy as np

from .._errors import InputError, size_text
from .._protocols import Run
from . import eigen, lanczos, scatter, single, tiles
from .gaps import Overflow
from .problem import Eigenpairs, Features, Problem, Solution, Strategy
from .rank import check_count, count_components
from .spread import Spread

_ITERATE_FROM = 2000  # features; below it LAPACK is as fast for a few pairs as iterating
_ALWAYS_GRADE = 2048  # features; above it the graded method is too slow to try for small gains


def strategy(problem: Problem, memory: int) -> Strategy:
    n, d, kernel = problem.n, problem.d, scatter.kernel_for(problem)
    products = n * problem.row_values**2 if kernel.startswith("sparse") else n * d * d
    solving = 6e-10 * d * d * problem.planned if _iterates(problem, memory) else 1.5e-10 * d**3
    demands = scatter.demands(problem, kernel, footprint(problem, memory))
    return Strategy(demands, products / speed(kernel) + solving, kernel)


def speed(kernel: str) -> float:
    """The n · d² terms of a symmetric product that one core gets through in a second."""
    speeds = {"avx512-vnni": 4e11, "avx2": 1.5e11, "float64": 4e10, "sparse": 2e9}
    return speeds.get(kernel, 2e8 if kernel.startswith("sparse") else 8e10)


def footprint(problem: Problem, memory: int) -> int:
    """The bytes that `decompose` takes, the matrix included."""
    size = 8 * problem.d**2
    if _iterates(problem, memory):
        width = lanczos.block_width(problem.planned, problem.d)
        room = lanczos.room_within(memory - size, width, problem.d)
        return size + lanczos.footprint(width, room, problem.d)
    return int(size * (eigen.FAST if memory >= size * eigen.FAST else eigen.LEAN))


def solve(problem: Problem, run: Run) -> Solution:
    def attempt(kernel: str) -> Solution:
        spread = scatter.accumulate(problem, run, kernel, footprint(problem, run.memory))
        return decompose(problem, spread, kernel, run.memory)

    def audited(solution: Solution) -> Solution:
        errors = single.audit(problem, run, solution.features, solution.pairs)
        pairs = replace(solution.pairs, errors=errors + solution.pairs.errors)
        return replace(solution, pairs=pairs, remedy='Use `precision="float64"`.')

    kernel = scatter.kernel_for(problem)
    if kernel != "float32":
        return attempt(kernel)
    if problem.options.precision == "float32":
        return audited(attempt(kernel))
    double = scatter.demands(problem, "float64", footprint(problem, run.memory))
    if not run.fits(double[-1]):
        return audited(attempt(kernel))
    with run.serial():
        hopeful = single.looks_safe(problem, run)
    if hopeful:
        try:
            solution = audited(attempt(kernel))
            if solution.pairs.errors.max() <= single.LIMIT:
                return solution
        except Overflow:
            pass
    return attempt("float64")


def decompose(problem: Problem, spread: Spread, kernel: str, memory: int) -> Solution:
    """The eigenpairs of a spread's covariance. Its scatter matrix is overwritten."""
    options, d = problem.options, problem.d
    features = Features.of(
        spread, options.standardize, problem.feature_weights, problem.intake.gaps.absent
    )
    matrix, factor = spread.scatter, features.factor * features.varying
    matrix *= factor / (spread.weight - 1)
    matrix *= factor[:, None]
    tiles.mirror(matrix)
    # Without centring, the matrix to decompose is the covariance plus liftᵀ lift.
    lift = features.mean * features.factor * np.sqrt(spread.weight / (spread.weight - 1))
    lift *= not options.center
    most, room = features.most_components(), memory / matrix.nbytes

    def count(values: np.ndarray) -> int:
        size = int(np.count_nonzero(~features.absent))
        return count_components(options.n_components, values[:most], spread.weight, size)

    whole = matrix
    if lift.any():
        whole = matrix.copy() if room >= eigen.GRADED else matrix
        tiles.add_outer(whole, lift[None], lift[None])
        tiles.mirror(whole)
    pairs = _iterate(problem, whole, most, memory) if _iterates(problem, memory) else None
    pairs = pairs or eigen.plain(whole, count, room)
    del whole

    # LAPACK's errors are relative to the largest variance. That may be too coarse for the rest.
    bound = problem.promise if d <= _ALWAYS_GRADE else 1e-6
    pairs = eigen.doubt_zeros(pairs, features, options.center)
    unsure = d <= _ALWAYS_GRADE and not pairs.values.all()
    remedy = "Keep fewer components: the features are nearly dependent."
    if unsure or pairs.errors.max() > bound or isinstance(options.n_components, str):
        if room >= eigen.GRADED:
            del pairs
            pairs = eigen.graded(matrix, count, lift)
        else:
            enough = size_text(1.01 * eigen.GRADED * matrix.nbytes).replace(" ", "")
            remedy = f'Allow a finer method with `memory="{enough}"`, or use `standardize=True`.'
    return Solution(features, pairs, kernel, remedy)


def _iterates(problem: Problem, memory: int) -> bool:
    """Whether to look for the leading pairs alone, as is faster or as memory demands."""
    d, width = problem.d, lanczos.block_width(problem.planned, problem.d)
    if not isinstance(problem.options.n_components, int | float):
        return False
    if memory >= 8 * d * d * eigen.LEAN:
        return d >= _ITERATE_FROM and 12 * width <= d
    return lanczos.footprint(width, 3 * width, d) < 8 * d * d * (eigen.LEAN - 1)


def _iterate(problem: Problem, matrix: np.ndarray, most: int, memory: int) -> Eigenpairs | None:
    """The leading pairs, or None if iterating has cost as much as LAPACK would and is not done."""
    d, wanted = problem.d, problem.options.n_components
    assert isinstance(wanted, int | float)
    if isinstance(wanted, int):
        check_count(wanted, most)
    width, direct = lanczos.block_width(problem.planned, d), memory >= matrix.nbytes * eigen.LEAN
    spare = memory - matrix.nbytes

    def operator(rows: np.ndarray) -> np.ndarray:
        if (direct and 8 * len(rows) > d) or lanczos.footprint(len(rows), 3 * len(rows), d) > spare:
            raise _TooMany(len(rows))
        return rows @ matrix

    rng = np.random.default_rng(problem.options.seed)
    # A value's error is the square of its vector's, so the values are taken as far as they go.
    search = lanczos.Search(wanted, most, matrix.trace(), 0.0, spare, rng)
    try:
        steps = max(d // (2 * width), 12) if direct else 500
        pairs, onward = search.run(operator, rng.standard_normal((width, d)), steps)
    except _TooMany:
        if direct:
            return None
        enough = size_text(1.01 * eigen.LEAN * matrix.nbytes).replace(" ", "")
        raise InputError(
            f"`n_components={wanted}` takes more components than the budget has room for. "
            f'Ask for less of the variance, or use `memory="{enough}"`.'
        ) from None
    return None if onward is not None and direct else pairs


class _TooMany(Exception):
    """A fraction of the variance has turned out to take many components."""
