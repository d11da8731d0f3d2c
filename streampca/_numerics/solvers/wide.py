"""The shared parts of the solvers that read wide data by blocks of features.

With Z the centred data, they find the eigenvectors U of Z Zᵀ, and the components are the rows of
Σ⁻¹ Uᵀ Z. A block holds every sample, so it is filled, centred and scaled as it comes, and that
needs no read of its own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._blas import matmul
from ..._protocols import FEATURES, Block, Demand, Pass, Run
from ..._workspace import Workspace
from .. import eigen
from ..blocks import buffer_like, dense
from ..fill import share_missing
from ..missing import refuse_infinity, refuse_marked
from ..moments import VECTORS, Sums
from ..problem import Eigenpairs, Features, Problem, Solution
from . import refined
from .basis import rotate

_STATISTICS = 3  # mean, squares and count of values, which come back beside the components
_DOUBLE = np.dtype(np.float64)


@dataclass(frozen=True)
class Prepare:
    """Turns a block of features into columns of Z, and finds their statistics."""

    center: bool
    standardize: bool
    missing: str
    weights: np.ndarray | None  # (n,)
    feature_weights: np.ndarray | None  # (d,)
    dtype: np.dtype = _DOUBLE

    @staticmethod
    def of(problem: Problem, run: Run, demand: Demand) -> "Prepare":
        """Prepare for this problem.

        Under `missing="drop"`, one read finds the incomplete samples, which get the weight 0.
        """
        options, n = problem.options, problem.n
        with Workspace() as workspace:
            weights = problem.weights.read(slice(0, n), workspace)
        if problem.weights.drops:
            complete = ~run.fold("Finding gaps", _FindIncomplete(n, weights), demand).samples
            weights = complete * (1.0 if weights is None else weights)
        return Prepare(
            options.center, options.standardize, options.missing, weights, problem.feature_weights
        )

    def counted(self, n: int) -> tuple[int, float]:
        """Return the number of samples with a positive weight, and their total weight."""
        weights = self.weights
        return (n, n) if weights is None else (int(np.count_nonzero(weights)), float(weights.sum()))

    @np.errstate(all="ignore")
    def __call__(
        self, start: int, block: Block, workspace: Workspace
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the block's columns of Z (n, c), and their statistics (3, c)."""
        x = dense(block).T
        z, mean, counts = self._centred(start, x, workspace)
        if self.weights is not None:
            z *= np.sqrt(self.weights)[:, None]
        squares = np.einsum("ij,ij->j", z, z).astype(np.float64)
        if not np.isfinite(squares).all():
            refuse_infinity(0, x, start)
        given = self.feature_weights
        here = Features.of(
            Sums(*self.counted(len(x)), mean, 0 * mean, squares),
            self.standardize,
            given if given is None else given[start : start + len(mean)],
        )
        z[:, ~here.varying] = 0
        if not self.center:
            z += mean if self.weights is None else np.outer(np.sqrt(self.weights), mean)
        if (here.scale.factor != 1).any():
            z *= here.scale.factor.astype(self.dtype)
        return z, np.stack([mean, squares, counts])

    def _centred(
        self, start: int, x: np.ndarray, workspace: Workspace
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the centred x with 0 in its gaps, the means, and each feature's value count."""
        (n, c), (count, weight) = x.shape, self.counted(len(x))
        weights = np.ones(n) if self.weights is None else self.weights
        z = buffer_like(x, self.dtype, workspace)
        np.copyto(z, x)
        flat = z.ravel("K")
        gaps = np.flatnonzero(np.isnan(flat) if x.dtype.kind == "f" else [])
        samples, features = np.divmod(gaps, c) if z.flags.c_contiguous else np.divmod(gaps, n)[::-1]
        counts = count - np.bincount(features, weights[samples] > 0, c)
        if self.missing == "error" and counts[features].any():
            refuse_marked(0, x, np.isinf(x) | (np.isnan(x) & (counts > 0)), first_feature=start)
        present = np.where(counts > 0, weight - np.bincount(features, weights[samples], c), np.inf)
        mean, flat[gaps] = np.zeros(c), 0
        # A second round takes out the rounding of a large mean.
        for _ in range(1 + (x.dtype.itemsize > 1 and self.dtype == _DOUBLE)):
            z -= (shift := (weights.astype(self.dtype) @ z / present).astype(self.dtype))
            mean += shift
            flat[gaps] = 0
        return z, mean, counts


def solution(
    problem: Problem,
    run: Run,
    prepare: Prepare,
    left: Eigenpairs,
    kernel: str,
    remedy: str,
    rounded: bool = False,
    sure_zeros: bool = False,
) -> Solution:
    """Find the components from the eigenvectors U in `left`, by one more read.

    If Z Zᵀ was `rounded`, that read also measures the error that is left. `sure_zeros` says that
    `left` was found finely enough to tell small variances from 0.
    """
    options, d = problem.options, problem.d
    count, weight = prepare.counted(problem.n)
    k, rank = len(left.values), int(np.count_nonzero(left.values))
    table = _ByFeature(np.empty((k + _STATISTICS, d)))
    run.write(
        "Components", _Components(prepare, left.vectors), table, components_demand(problem, k)
    )
    rows, (mean, squares, counts) = table.rows[:k], table.rows[k:]
    sums = Sums(count, float(weight), mean.copy(), np.zeros(d), squares)
    features = Features.of(sums, options.standardize, problem.feature_weights, counts == 0)

    # Uᵀ Z is orthogonal only to within the error of U. Its own SVD corrects it, and the values.
    values, errors = np.zeros(k), left.errors
    if rank:
        exact = matmul(rows[:rank], rows[:rank].T)
        if rounded:
            assert left.spectrum is not None
            rough, rest = left.values[:rank], left.spectrum[rank:]
            errors[:rank] += refined.errors(rough, exact / (weight - 1), rest)
        small = eigen.graded(exact, len)
        values[:rank] = small.values / (weight - 1)
        rotate(rows[:rank], small.vectors * eigen.relative(1, np.sqrt(small.values))[:, None])
    pairs = Eigenpairs(values, rows, errors, left.spectrum)
    if not sure_zeros:
        pairs = eigen.mark_uncertain_zeros(pairs, features, options.center)
    return Solution(features, pairs, kernel, remedy, filled=share_missing(counts, count))


def per_feature(problem: Problem) -> int:
    """Return the bytes of work space for one feature's values in float64 and its statistics."""
    # Floats may have gaps, with five numbers for each; a sparse block is made dense.
    more = 5 * 8 + 1 if problem.dtype.kind == "f" or problem.sparse else 0
    return problem.n * (8 + more) + 8 * (VECTORS + 4 * _STATISTICS)


def components_demand(problem: Problem, k: int) -> Demand:
    table = 8 * problem.d * (k + _STATISTICS)
    # The bytes of U, and of `Features` with the arrays from which it is made.
    left, features = 8 * k * problem.n, 8 * 12 * problem.d
    return Demand(
        rows=max(256, min(2**20 // problem.n, 2**16)),
        # A feature's loadings are held twice: alone, and stacked with its statistics.
        per_row=per_feature(problem) + 2 * 8 * k,
        constants=left,
        held=table,
        after=table + left + features + int(eigen.GRADED * 8 * k * k),
        axis=FEATURES,
    )


@dataclass(frozen=True)
class Prepared:
    """The pass that turns each block into columns of Z, and gives them to another pass."""

    prepare: Prepare
    inner: Pass[Any]

    def empty(self) -> Any:
        return self.inner.empty()

    def add(self, state: Any, start: int, block: Block, workspace: Workspace) -> Any:
        z, _ = self.prepare(start, block, workspace.part("prepared"))
        return self.inner.add(state, start, z.T, workspace)

    def merge(self, left: Any, right: Any) -> Any:
        return self.inner.merge(left, right)


@dataclass(frozen=True)
class _Marked:
    samples: np.ndarray  # (n,) bool


@dataclass(frozen=True)
class _FindIncomplete:
    """The pass that marks the samples with a gap in a feature that others have."""

    n: int
    weights: np.ndarray | None

    def empty(self) -> _Marked:
        return _Marked(np.zeros(self.n, bool))

    def add(self, state: _Marked, start: int, block: Block, workspace: Workspace) -> _Marked:
        gaps = np.isnan(dense(block))
        absent = (gaps if self.weights is None else gaps[:, self.weights > 0]).all(axis=1)
        return _Marked(state.samples | gaps[~absent].any(axis=0))

    def merge(self, left: _Marked, right: _Marked) -> _Marked:
        return _Marked(left.samples | right.samples)


@dataclass(frozen=True)
class _Components:
    """Maps a block of features to their entries in Uᵀ Z, followed by their statistics."""

    prepare: Prepare
    left: np.ndarray  # (k, n)

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        z, statistics = self.prepare(start, block, workspace)
        return np.vstack([self.left @ z, statistics]).T


@dataclass(frozen=True)
class _ByFeature:
    """A sink that stores each feature as a column, so that the components need no copy."""

    rows: np.ndarray
    alignment: int = 1
    portable: bool = False

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        self.rows[:, start : start + len(block)] = block.T
