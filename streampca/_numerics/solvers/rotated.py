"""Finds variances that are too small for sums of squares, by summing a second time in a new basis.

Sums of squares lose whatever is below about 1e-14 of the features' variances, since it is a small
difference of large sums. Along the components that they give, the data has hardly any correlation
left. A small variance is then a small sum of its own, which `eigen.graded` finds. The result is as
accurate as an SVD of the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._protocols import FEATURES, SAMPLES, Block, Demand, Run
from ..._workspace import Workspace
from .. import eigen, tiles
from ..accumulate import accumulate
from ..blocks import dense
from ..kernels.float64 import Float64
from ..moments import VECTORS
from ..problem import Eigenpairs, Features, Problem, Solution, Strategy
from ..rank import count_components
from ..weights import SampleWeights
from . import gram, wide
from .decompose import MOST_GRADED, covariance_of

_MATRICES = eigen.GRADED + 3  # with the basis, the sums that a caller keeps, and the components
_REMEDY = "Rounding allows no better."


def strategy(solver: str, problem: Problem) -> Strategy | None:
    """Return the passes that take the place of a solver's, or None if this method cannot serve."""
    order, terms = (problem.n, problem.d) if solver == "gram" else (problem.d, problem.n)
    if solver == "krylov" or order > MOST_GRADED:
        return None
    products = _demand(solver, problem)
    if solver == "gram":
        others = wide.components_demand(problem, problem.planned)
    else:
        others = Float64(problem).demand(products.after)
    seconds = 4 * terms * order * (order + 50) / 4e10 + 1e-8 * order**3
    return Strategy((others, products, products), seconds, "float64")


def solve(solver: str, problem: Problem, run: Run) -> Solution:
    """Solve in the manner of the covariance solver or of the Gram solver."""
    return (_by_features if solver == "gram" else _by_samples)(problem, run)


def _by_samples(problem: Problem, run: Run) -> Solution:
    options, demand = problem.options, _demand("covariance", problem)
    sums, _ = accumulate(Float64(problem), run, demand.after)
    features = Features.of(sums, options.standardize, problem.feature_weights, problem.absent)
    factor = features.scale.factor * (features.variances(options.center) > 0)
    origin, offset = sums.origin * options.center, sums.offset * options.center
    kept = sums.copy() if problem.keeps_sums else None

    def products(basis: np.ndarray) -> np.ndarray:
        pass_ = _Centred(origin, offset, problem.weights, _Products(basis * factor))
        return run.fold("Refining", pass_, demand).matrix / (features.weight - 1)

    def count(values: np.ndarray) -> int:
        values, varying = values[: features.most_components()], features.count_varying()
        return count_components(options.n_components, values, features.weight, varying)

    matrix, lift = covariance_of(sums, features, options.center)
    basis = _basis(matrix, lift)
    del sums, matrix
    pairs = _eigenpairs(basis, features.variances(options.center), products, count)
    return Solution(features, pairs, "float64", _REMEDY, kept)


def _by_features(problem: Problem, run: Run) -> Solution:
    demand = _demand("gram", problem)
    prepare = wide.Prepare.of(problem, run, demand)

    def products(basis: np.ndarray) -> np.ndarray:
        pass_ = wide.Prepared(prepare, _Products(basis))
        return run.fold("Refining", pass_, demand).matrix / (prepare.counted(problem.n)[1] - 1)

    matrix = products(np.eye(problem.n))
    tiles.mirror(matrix)
    basis, variances = _basis(matrix), matrix.diagonal().copy()
    del matrix
    left = _eigenpairs(basis, variances, products, partial(gram.count_kept, problem, prepare))
    del basis
    return wide.solution(problem, run, prepare, left, "float64", _REMEDY, sure_zeros=True)


def _basis(matrix: np.ndarray, lift: np.ndarray | None = None) -> np.ndarray:
    """Return a whole orthonormal basis that starts with the eigenvectors of a matrix."""
    pairs = eigen.graded(matrix, len, lift)
    return np.linalg.qr(pairs.vectors[pairs.values > 0].T, mode="complete")[0].T


def _eigenpairs(
    basis: np.ndarray,
    variances: np.ndarray,
    products: Callable[[np.ndarray], np.ndarray],
    count: eigen.Count,
) -> Eigenpairs:
    """Find the eigenpairs from the `products` in a basis. `variances` are those before rotating."""
    matrix = products(basis)
    tiles.mirror(matrix)
    pairs = eigen.graded(matrix, len)
    # Each rotated value is a sum, whose rounding adds noise in proportion to its terms.
    noise = eigen.rounding(len(basis)) ** 2 * (pairs.vectors**2 @ (basis**2 @ variances))
    real = np.flatnonzero(pairs.values > noise)
    spectrum = np.pad(pairs.values[real], (0, len(basis) - len(real)))
    k = count(spectrum)
    real, vectors, errors = real[:k], np.zeros((k, len(basis))), np.zeros(k)
    vectors[: len(real)] = pairs.vectors[real] @ basis
    errors[: len(real)] = pairs.errors[real] + np.sqrt(noise[real] / pairs.values[real]) / 4
    return Eigenpairs(spectrum[:k], vectors, errors, spectrum)


def _demand(solver: str, problem: Problem) -> Demand:
    order = problem.n if solver == "gram" else problem.d
    matrix = 8 * order**2
    if solver == "gram":
        axis, per_row = FEATURES, wide.per_feature(problem) + 8 * order
    else:  # a row is held dense, centred and rotated
        axis, per_row = SAMPLES, 3 * 8 * order + problem.weights.per_row(problem.row_values)
    return Demand(
        rows=max(1024, 2**18 // order),
        per_row=per_row,
        state=matrix + tiles.footprint(order, 8),
        constants=matrix,
        held=2 * matrix + 8 * VECTORS * order,
        after=int(_MATRICES * matrix),
        axis=axis,
    )


@dataclass(frozen=True)
class _Total:
    matrix: np.ndarray  # the upper triangle


@dataclass(frozen=True)
class _Products:
    """The pass that sums yᵀy, where y is a block in the coordinates of the rows of `basis`."""

    basis: np.ndarray

    def empty(self) -> _Total:
        return _Total(np.zeros(self.basis.shape))

    def add(self, state: _Total, start: int, block: Block, workspace: Workspace) -> _Total:
        tiles.add_products(state.matrix, block @ self.basis.T)
        return state

    def merge(self, left: _Total, right: _Total) -> _Total:
        return _Total(np.add(left.matrix, right.matrix, out=left.matrix))


@dataclass(frozen=True)
class _Centred:
    """The pass that centres and weights each block of samples, and sums its products."""

    origin: np.ndarray  # (d,) the mean is origin + offset, as in `Sums`
    offset: np.ndarray  # (d,)
    weights: SampleWeights
    inner: _Products

    def empty(self) -> _Total:
        return self.inner.empty()

    def add(self, state: _Total, start: int, block: Block, workspace: Workspace) -> _Total:
        block, weights = self.weights.weigh(start, block, workspace)
        z = dense(block) - self.origin
        z -= self.offset
        if weights is not None:
            z *= np.sqrt(weights)[:, None]
        return self.inner.add(state, start, z, workspace)

    def merge(self, left: _Total, right: _Total) -> _Total:
        return self.inner.merge(left, right)
