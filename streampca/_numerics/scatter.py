"""Reads the data into a scatter matrix, with the fastest kernel that keeps the promise."""

from dataclasses import replace

import numpy as np

from .._protocols import Demand, Run
from .._workspace import Workspace
from . import byte_products, sparse_products, tiles
from .centring import origin_for
from .problem import Eigenpairs, Features, Problem
from .spread import Accumulator, ByteAccumulator, Spread

# The share of non-zeros at which BLAS overtakes each sparse kernel.
_DENSE_ABOVE = {"sparse": 0.22, "sparse-scipy": 0.09}
_SINGLE_ABOVE = 4e9  # multiplications; below it float32 saves less than checking it costs

SINGLE_ERROR = 2e-9
"""The error that float32 products leave in a variance, relative to the largest."""


def kernel_for(problem: Problem) -> str:
    """The kernel to try first. "float32" may yet be given up for "float64"."""
    options = problem.options
    if options.precision == "float32":
        return "float32"
    if (
        problem.sparse
        and problem.row_values <= _DENSE_ABOVE[sparse_products.kernel_name()] * problem.d
    ):
        return sparse_products.kernel_name()
    if problem.bytewise and options.passes != 2:
        return byte_products.kernel_name()
    single = (
        options.precision == options.passes == "auto"
        and problem.promise == 1e-6
        and isinstance(options.n_components, int | float)
        and problem.d >= 16
        and problem.n * problem.d**2 >= _SINGLE_ABOVE
    )
    return "float32" if single else "float64"


def demands(problem: Problem, kernel: str, after: int = 0) -> tuple[Demand, ...]:
    d, values = problem.d, problem.row_values
    rows = 1024 if d > 2048 and not problem.sparse else max(4096, 2**18 // values)
    mending = problem.intake.gaps.per_row(values) + 32
    if kernel == byte_products.kernel_name():
        rows = max(rows, 2**20 // d)
        extra = byte_products.footprint(0, d)
        per_row = byte_products.footprint(1, d) - extra
    elif kernel == sparse_products.kernel_name():
        rows = max(rows, min(2**20 // values, 2**16))
        extra = sparse_products.footprint(0, d)
        per_row = (sparse_products.footprint(values, d) - extra) + 48 * values + mending
    else:
        size = np.dtype(kernel).itemsize
        extra = tiles.footprint(d, size)
        per_row = d * (size + problem.sparse * problem.dtype.itemsize) + mending
    last = Demand(rows, per_row, 8 * d * (d + 16) + extra, after=after, per_thread=extra)
    return (survey_demand(problem), last) if problem.options.passes == 2 else (last,)


def survey_demand(problem: Problem) -> Demand:
    """Of a pass that finds each feature's mean and standard deviation."""
    values = problem.row_values
    per_row = values * (48 if problem.sparse else 8) + problem.intake.gaps.per_row(values) + 32
    return Demand(max(64, 2**18 // values), per_row, state=160 * problem.d)


def accumulate(problem: Problem, run: Run, kernel: str, after: int = 0) -> Spread:
    *first, last = demands(problem, kernel, after)
    if kernel == byte_products.kernel_name():
        tally = run.fold("Accumulating", ByteAccumulator(problem.d), last)
        return tally.spread(byte_products.origin(problem.dtype))
    accumulator = _accumulator(problem, kernel)
    if first:
        survey = run.fold("Surveying", Accumulator(problem.d, problem.intake, full=False), *first)
        std = np.sqrt(survey.squares / (survey.weight or 1))
        accumulator = replace(accumulator, origin=origin_for(survey.mean, std, accumulator.dtype))
    return run.fold("Accumulating", accumulator, last)


def _accumulator(problem: Problem, kernel: str) -> Accumulator:
    dtype = np.float32 if kernel == "float32" else np.float64
    densify = problem.sparse and kernel != sparse_products.kernel_name()
    return Accumulator(problem.d, problem.intake, True, dtype, densify)


def single_looks_safe(problem: Problem, run: Run) -> bool:
    """Whether a few samples foretell a spectrum that float32 can resolve. It saves a wasted pass."""
    wanted = problem.options.n_components
    block = run.peek(
        0, min(max(4 * problem.planned, 256), 1024, run.memory // (32 * problem.d) + 1)
    )
    z = (block if isinstance(block, np.ndarray) else block.toarray()).astype(np.float64)
    z = z[:, np.isfinite(z).all(axis=0)]
    z -= z.mean(axis=0) * problem.options.center
    if problem.options.standardize:
        z /= np.where(z.std(axis=0) > 0, z.std(axis=0), 1)
    values = np.linalg.eigvalsh(z @ z.T if len(z) < z.shape[1] else z.T @ z)[::-1]
    k = np.searchsorted(np.cumsum(values), wanted * values.sum()) + 1 if wanted < 1 else wanted  # type: ignore[operator]
    if k >= len(z) // 2:  # too few samples to tell
        return True
    return k <= len(values) and SINGLE_ERROR * values[0] <= 5e-7 * values[int(k) - 1]


def single_errors(problem: Problem, run: Run, features: Features, pairs: Eigenpairs) -> np.ndarray:
    """The relative error that float32 left in each variance.

    Rounding mostly averages out, but not where a column repeats a few values. So two blocks are
    multiplied again, the variance along each component is compared with float64's, and the
    difference is taken to recur in every block.
    """
    d, axes = problem.d, pairs.vectors * features.factor
    spare = run.memory - 8 * d * (d + 3 * len(axes))
    rows = int(np.clip(spare // (24 * d), 16, demands(problem, "float32")[-1].rows))
    accumulator, difference, weight = _accumulator(problem, "float32"), 0.0, 0.0
    for start in (problem.n // 4, 3 * problem.n // 4):
        with Workspace() as workspace:
            block, weights = problem.intake(start, run.peek(start, rows), workspace)
            single = accumulator.add_clean(accumulator.empty(), start, block, weights, workspace)
        tiles.mirror(single.scatter)
        block = block if isinstance(block, np.ndarray) else block.toarray()
        scores = (block - single.mean) @ axes.T
        exact = np.ones(len(block)) @ scores**2 if weights is None else weights @ scores**2
        difference += ((axes @ single.scatter) * axes).sum(axis=1) - exact
        weight += single.weight
        del single, block
    absolute = abs(difference) / (weight or 1) + SINGLE_ERROR * pairs.values[0]
    return np.divide(absolute, pairs.values, out=np.ones(len(axes)), where=pairs.values > 0)
