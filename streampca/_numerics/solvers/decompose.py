"""Finds the eigenpairs of a scatter matrix, by the cheapest method that is accurate enough."""

from contextlib import suppress

import numpy as np

from ..._errors import enough
from .. import eigen, tiles
from ..moments import Sums
from ..problem import Eigenpairs, Features, Problem, Solution
from ..rank import check_count, count_components
from . import lanczos, tridiagonal

# Iterating is faster than LAPACK from _ITERATE_FROM features, plus _PER_ROW for each row of the
# iteration's block.
_ITERATE_FROM, _PER_ROW = 1000, 20
# Above this many features, the graded method is too slow to try for small gains.
MOST_GRADED = 2048

READ_AGAIN = (
    "Such small variances take further reads. Those need an array or files, no `passes=`, enough "
    f'`memory=`, and at most {MOST_GRADED:,} features, or as many samples with `solver="gram"`.'
)
"""The remedy for variances that only `rotated.solve` could find."""


def footprint(problem: Problem, memory: int) -> int:
    """Return the bytes that `decompose` needs, the matrix included."""
    d = problem.d
    if not iterates(problem, memory):
        return eigen.plain_footprint(d, memory)
    width = lanczos.block_width(problem.planned, d)
    room = lanczos.room_within(memory - 8 * d * d, width, d)
    return 8 * d * d + lanczos.footprint(width, room, d)


def iterates(problem: Problem, memory: int) -> bool:
    """Return whether to iterate for only the leading pairs, to save either time or memory."""
    d, width = problem.d, lanczos.block_width(problem.planned, problem.d)
    if not isinstance(problem.options.n_components, int | float):
        return False
    if memory >= 8 * d * d * eigen.LEAN:
        return d >= _ITERATE_FROM + _PER_ROW * width
    return lanczos.footprint(width, 3 * width, d) < 8 * d * d * (eigen.LEAN - 1)


def decompose(problem: Problem, sums: Sums, kernel: str, memory: int, taken: int = 0) -> Solution:
    """Find the eigenpairs of the covariance of `sums`, whose scatter matrix is overwritten.

    `taken` is the part of the job's budget that is not in `memory`. A suggested budget includes it.
    """
    options = problem.options
    features = Features.of(sums, options.standardize, problem.feature_weights, problem.absent)
    matrix, lift = covariance_of(sums, features, options.center)
    can_grade = memory >= eigen.GRADED * matrix.nbytes

    def count(values: np.ndarray) -> int:
        values = values[: features.most_components()]
        return count_components(options.n_components, values, sums.weight, features.count_varying())

    # With room for the graded method, the first method leaves the matrix as it is.
    pairs = _first_try(problem, features, _lifted(matrix, lift, copy=can_grade), count, memory)
    remedy = READ_AGAIN
    if _too_coarse(problem, pairs):
        if can_grade:
            del pairs
            pairs = eigen.graded(matrix, count, lift)
        else:
            finer = enough(taken + eigen.GRADED * matrix.nbytes)
            remedy = f"Allow a finer method with {finer}, or use `standardize=True`."
    return Solution(features, pairs, kernel, remedy)


def covariance_of(
    sums: Sums, features: Features, center: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Turn the scatter matrix into the covariance of the scaled features, and return it and a lift.

    Without centring, the matrix to decompose is the covariance plus liftᵀ lift.
    """
    matrix, factor = sums.scatter, features.scale.factor * features.varying
    matrix *= factor / (sums.weight - 1)
    matrix *= factor[:, None]
    tiles.mirror(matrix)
    if center:
        return matrix, None
    return matrix, features.mean * features.scale.factor * np.sqrt(sums.weight / (sums.weight - 1))


def _lifted(matrix: np.ndarray, lift: np.ndarray | None, copy: bool) -> np.ndarray:
    if lift is not None:
        matrix = matrix.copy() if copy else matrix
        tiles.add_outer(matrix, lift[None], lift[None])
        tiles.mirror(matrix)
    return matrix


def _first_try(
    problem: Problem, features: Features, matrix: np.ndarray, count: eigen.Count, memory: int
) -> Eigenpairs:
    """Find the eigenpairs by a fast method, whose errors are relative to the largest variance."""
    pairs, wanted, d = None, problem.options.n_components, problem.d
    if iterates(problem, memory):
        pairs = _iterate(problem, matrix, features.most_components(), memory)
    room = min(memory, eigen.plain_footprint(d, memory))
    if not pairs and isinstance(wanted, int) and tridiagonal.suits(wanted, d, room):
        pairs = tridiagonal.leading(matrix, count)
    pairs = pairs or eigen.plain(matrix, count, memory / matrix.nbytes)
    return eigen.mark_uncertain_zeros(pairs, features, problem.options.center)


def _too_coarse(problem: Problem, pairs: Eigenpairs) -> bool:
    """Return whether the small variances matter, and may be wrong or wrongly zero."""
    if isinstance(problem.options.n_components, str):
        return True
    if problem.d > MOST_GRADED:
        return pairs.errors.max() > 1e-6
    return pairs.errors.max() > problem.promise or not pairs.values.all()


def _iterate(problem: Problem, matrix: np.ndarray, most: int, memory: int) -> Eigenpairs | None:
    """Iterate for the leading pairs. Return None if LAPACK has room and proves to be faster."""
    d, wanted = problem.d, problem.options.n_components
    assert isinstance(wanted, int | float)
    if isinstance(wanted, int):
        check_count(wanted, most)
    spare, lapack_fits = memory - matrix.nbytes, memory >= matrix.nbytes * eigen.LEAN

    def allows(width: int) -> bool:
        return 8 * width <= d if lapack_fits else lanczos.footprint(width, 3 * width, d) <= spare

    rng = np.random.default_rng(problem.options.seed)
    start = rng.standard_normal((lanczos.block_width(problem.planned, d), d))
    # The tolerance is 0, since a vector's error is the square root of its value's. So the values
    # must converge as far as rounding allows.
    search = lanczos.Search(wanted, most, matrix.trace(), 0.0, spare, allows, rng, lapack_fits)
    if not lapack_fits:
        return search.run(lambda rows: rows @ matrix, start, most_steps=500).pairs
    with suppress(lanczos.TooMany):
        # More steps than this would take longer than LAPACK.
        affordable = max(d // (2 * len(start)), 12)
        outcome = search.run(lambda rows: rows @ matrix, start, affordable)
        if outcome.converged:
            return outcome.pairs
    return None
