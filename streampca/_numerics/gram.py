"""The Gram solver, for few samples and many features.

With Z the centred data, Z Zᵀ = U Σ² Uᵀ is only n × n, and the components are the rows of Σ⁻¹ Uᵀ Z.
Both passes run over blocks of features. A block holds every sample, so it has all that is needed
to centre and scale it.
"""

from dataclasses import dataclass

import numpy as np

from .._protocols import FEATURES, Block, Demand, Run
from .._workspace import Workspace
from . import byte_products, eigen, tiles
from .basis import rotate
from .centring import buffer_like
from .covariance import speed
from .gaps import NotFinite, presence, refuse
from .problem import Eigenpairs, Features, Problem, Solution, Strategy
from .rank import count_components
from .spread import ByteAccumulator, Spread

_STATISTICS = 3  # mean, squares and absence, which the second pass returns beside the components


def strategy(problem: Problem, memory: int) -> Strategy:
    n, d, k = problem.n, problem.d, problem.planned
    kernel = _kernel(problem)
    first = _products_demand(problem, kernel, memory)
    demands = (first,) * (1 + _drops(problem)) + (_components_demand(problem, k),)
    seconds = n * n * d / speed(kernel) + 1.5e-10 * n**3 + n * d * (k / 2e10 + 6e-9)
    return Strategy(demands, seconds, kernel)


def solve(problem: Problem, run: Run) -> Solution:
    options, n, d = problem.options, problem.n, problem.d
    kernel = _kernel(problem)
    demand = _products_demand(problem, kernel, run.memory)
    with Workspace() as workspace:
        weights = problem.intake.weights_of(slice(0, n), workspace)
    if _drops(problem):
        complete = ~run.fold("Finding gaps", _Incomplete(n, weights), demand).samples
        weights = complete * (1.0 if weights is None else weights)
    columns = _Columns(
        options.center, options.standardize, options.missing, weights, problem.feature_weights
    )
    count, weight = (n, n) if weights is None else (np.count_nonzero(weights), weights.sum())

    if kernel != byte_products.kernel_name():
        gram = run.fold("Accumulating", _Products(n, columns, np.dtype(kernel)), demand).matrix
        tiles.mirror(gram)
    else:
        gram = _double_centre(run.fold("Accumulating", ByteAccumulator(n), demand).products)

    def kept(values: np.ndarray) -> int:
        # How many features are absent is known only after the next pass.
        return count_components(options.n_components, values[: min(count, d)], weight, d)

    gram /= weight - 1
    left = eigen.plain(gram, kept, run.memory / gram.nbytes)
    del gram
    k, rank = len(left.values), int(np.count_nonzero(left.values))
    table = _Table(np.empty((k + _STATISTICS, d)))
    run.write(
        "Components", _Components(columns, left.vectors), table, _components_demand(problem, k)
    )
    rows, (mean, squares, absent) = table.rows[:k], table.rows[k:]
    spread = Spread(int(count), float(weight), mean.copy(), np.zeros(d), squares)
    features = Features.of(spread, options.standardize, problem.feature_weights, absent > 0)

    # Uᵀ Z is orthogonal only to within the error of U. Its own SVD mends that, and the values too.
    values = np.zeros(k)
    if rank:
        refined = eigen.graded(rows[:rank] @ rows[:rank].T, len)
        values[:rank] = refined.values / (weight - 1)
        rotate(rows[:rank], refined.vectors * eigen.relative(1, np.sqrt(refined.values))[:, None])
    errors, remedy = left.errors, 'Use `solver="covariance"`, or `standardize=True`.'
    if kernel == "float32":
        errors = errors + eigen.relative(2e-7 * values[0], values)
        remedy = 'Use `precision="float64"`.'
    pairs = eigen.doubt_zeros(
        Eigenpairs(values, rows, errors, left.spectrum), features, options.center
    )
    return Solution(features, pairs, kernel, remedy)


def _kernel(problem: Problem) -> str:
    options = problem.options
    as_stored = options.center and not options.standardize and problem.feature_weights is None
    if problem.bytewise and as_stored:
        return byte_products.kernel_name()
    return "float32" if options.precision == "float32" else "float64"


def _drops(problem: Problem) -> bool:
    return problem.options.missing == "drop" and problem.dtype.kind == "f"


def _per_feature(problem: Problem) -> int:
    """The work space for one feature: its values in float64, and room to mend them."""
    return problem.n * (8 + 28 * (problem.dtype.kind == "f" or problem.sparse)) + 256


def _products_demand(problem: Problem, kernel: str, memory: int) -> Demand:
    n, size = problem.n, 8 * problem.n**2
    rows = max(1024, min(2**21 // n, 2**16))
    extra, per_row = tiles.footprint(n, 8), _per_feature(problem)
    if kernel == byte_products.kernel_name():
        rows, extra = 8 * rows, byte_products.footprint(0, n)
        per_row = byte_products.footprint(1, n) - extra
    after = int(size * (eigen.FAST if memory >= size * eigen.FAST else eigen.LEAN))
    return Demand(rows, per_row, size + extra, after=after, per_thread=extra, axis=FEATURES)


def _components_demand(problem: Problem, k: int) -> Demand:
    table = 8 * problem.d * (k + _STATISTICS)
    return Demand(
        rows=max(1024, min(2**22 // problem.n, 2**16)),
        per_row=_per_feature(problem) + 16 * k,
        constants=8 * k * problem.n,
        held=table,
        after=table + 96 * problem.d + int(8 * k * (problem.n + eigen.GRADED * k)),
        axis=FEATURES,
    )


def _double_centre(raw: np.ndarray) -> np.ndarray:
    """H K H, where H takes out the mean sample, in place of the whole numbers K.

    H annuls any a 1ᵀ + 1 aᵀ. So whole numbers are taken out first, which is exact, and only a
    remainder of about one unit meets rounding.
    """
    ones = np.ones(len(raw))
    for whole in (True, False):
        tiles.mirror(raw)
        shift = raw.mean(axis=1) - raw.mean() / 2
        shift = np.rint(shift) if whole else shift
        tiles.add_outer(raw, -np.stack([shift, ones]), np.stack([ones, shift]))
    tiles.mirror(raw)
    return raw


@dataclass(frozen=True)
class _Columns:
    """Turns a block of features into columns of Z, and finds their statistics."""

    center: bool
    standardize: bool
    missing: str
    weights: np.ndarray | None  # (n,)
    feature_weights: np.ndarray | None  # (d,)

    @np.errstate(all="ignore")
    def __call__(
        self, start: int, block: Block, workspace: Workspace
    ) -> tuple[np.ndarray, np.ndarray]:
        """Z (n, c), and the statistics (3, c)."""
        x, absent = self._mended(
            start, (block if isinstance(block, np.ndarray) else block.toarray()).T
        )
        weights = np.ones(len(x)) if self.weights is None else self.weights
        weight = weights.sum()
        z = buffer_like(x, np.float64, workspace)
        np.copyto(z, x)
        mean = weights @ z / weight
        z -= mean
        if x.dtype.itemsize > 1:  # a second round takes out the rounding of a large mean
            offset = weights @ z / weight
            z -= offset
            mean += offset
        if self.weights is not None:
            z *= np.sqrt(weights)[:, None]
        squares = np.einsum("ij,ij->j", z, z)
        spread = Spread(int(np.count_nonzero(weights)), weight, mean, 0 * mean, squares)
        given = self.feature_weights
        here = Features.of(
            spread, self.standardize, given if given is None else given[start : start + len(mean)]
        )
        z[:, ~here.varying] = 0
        if not self.center:
            z += mean if self.weights is None else np.outer(np.sqrt(weights), mean)
        if (here.factor != 1).any():
            z *= here.factor
        return z, np.stack([mean, squares, absent])

    def _mended(self, start: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if x.dtype.kind != "f" or np.isfinite(x.sum(dtype=np.float64)):
            return x, np.zeros(x.shape[1], bool)
        try:
            gaps = presence(0, x, self.weights).gaps(self.missing)
            if gaps.idle:
                refuse(0, x)
            x, _ = gaps.mend(0, x)
        except NotFinite as error:
            raise NotFinite(error.sample, start + error.feature, error.value) from None
        return x, np.zeros(x.shape[1], bool) if gaps.absent is None else gaps.absent


@dataclass(frozen=True)
class _Gram:
    matrix: np.ndarray  # (n, n), the upper triangle


@dataclass(frozen=True)
class _Products:
    """The pass that sums Z Zᵀ."""

    n: int
    columns: _Columns
    dtype: np.dtype

    def empty(self) -> _Gram:
        return _Gram(np.zeros((self.n, self.n)))

    def add(self, state: _Gram, start: int, block: Block, workspace: Workspace) -> _Gram:
        z, _ = self.columns(start, block, workspace)
        tiles.add_products(state.matrix, z.T.astype(self.dtype, copy=False), workspace.threads)
        return state

    def merge(self, left: _Gram, right: _Gram) -> _Gram:
        return _Gram(np.add(left.matrix, right.matrix, out=left.matrix))


@dataclass(frozen=True)
class _Marked:
    samples: np.ndarray  # (n,) bool


@dataclass(frozen=True)
class _Incomplete:
    """The pass that marks the samples with a gap in a feature that others have."""

    n: int
    weights: np.ndarray | None

    def empty(self) -> _Marked:
        return _Marked(np.zeros(self.n, bool))

    def add(self, state: _Marked, start: int, block: Block, workspace: Workspace) -> _Marked:
        gaps = np.isnan(block if isinstance(block, np.ndarray) else block.toarray())
        absent = (gaps if self.weights is None else gaps[:, self.weights > 0]).all(axis=1)
        return _Marked(state.samples | gaps[~absent].any(axis=0))

    def merge(self, left: _Marked, right: _Marked) -> _Marked:
        return _Marked(left.samples | right.samples)


@dataclass(frozen=True)
class _Components:
    """From a block of features to their entries in Uᵀ Z, followed by their statistics."""

    columns: _Columns
    left: np.ndarray  # (k, n)

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        z, statistics = self.columns(start, block, workspace)
        return np.vstack([self.left @ z, statistics]).T


@dataclass(frozen=True)
class _Table:
    """A sink that stores each feature as a column, so that the components need no copy."""

    rows: np.ndarray
    alignment: int = 1
    portable: bool = False

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        self.rows[:, start : start + len(block)] = block.T
