"""The Gram solver, for few samples and many features.

With Z the centred data, Z Zᵀ = U Σ² Uᵀ is only n × n, and the components are the rows of Σ⁻¹ Uᵀ Z.
"""

import numpy as np

from .._protocols import FEATURES, Demand, Run
from .._workspace import Workspace
from . import byte_products, eigen, tiles
from .basis import rotate
from .covariance import speed
from .gram_passes import STATISTICS, Columns, Components, Incomplete, Products, Table
from .problem import Eigenpairs, Features, Problem, Solution, Strategy
from .rank import count_components
from .spread import ByteAccumulator, Spread


def strategy(problem: Problem, memory: int) -> Strategy:
    n, d, k = problem.n, problem.d, problem.planned
    kernel = _kernel(problem)
    first = _products_demand(problem, kernel, memory)
    demands = *[first] * (2 if _drops(problem) else 1), _components_demand(problem, k)
    seconds = n * n * d / speed(kernel) + 1.5e-10 * n**3 + n * d * (k / 2e10 + 6e-9)
    return Strategy(demands, seconds, kernel)


def solve(problem: Problem, run: Run) -> Solution:
    options, n, d = problem.options, problem.n, problem.d
    kernel = _kernel(problem)
    demand = _products_demand(problem, kernel, run.memory)
    with Workspace() as workspace:
        weights = problem.intake.weights_of(slice(0, n), workspace)
    if _drops(problem):
        complete = ~run.fold("Finding gaps", Incomplete(n, weights), demand).samples
        weights = complete * (1.0 if weights is None else weights)
    columns = Columns(
        options.center, options.standardize, options.missing, weights, problem.feature_weights
    )
    count, weight = (n, n) if weights is None else (np.count_nonzero(weights), weights.sum())

    if kernel != byte_products.kernel_name():
        gram = run.fold("Accumulating", Products(n, columns, np.dtype(kernel)), demand).matrix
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
    table = Table(np.empty((k + STATISTICS, d)))
    run.write(
        "Components", Components(columns, left.vectors), table, _components_demand(problem, k)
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
    return problem.n * (36 if problem.dtype.kind == "f" or problem.sparse else 8) + 256


def _products_demand(problem: Problem, kernel: str, memory: int) -> Demand:
    n, size = problem.n, 8 * problem.n**2
    rows = max(1024, min(2**21 // n, 2**16))
    extra, per_row = tiles.footprint(n, 8), _per_feature(problem)
    if kernel == byte_products.kernel_name():
        rows, extra = 8 * rows, byte_products.footprint(0, n)
        per_row = byte_products.footprint(1, n) - extra
    after = eigen.plain_footprint(n, memory)
    return Demand(rows, per_row, size + extra, after=after, per_thread=extra, axis=FEATURES)


def _components_demand(problem: Problem, k: int) -> Demand:
    table = 8 * problem.d * (k + STATISTICS)
    return Demand(
        rows=max(256, min(2**20 // problem.n, 2**16)),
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
