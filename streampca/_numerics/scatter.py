"""Reads the data into a scatter matrix, with the fastest kernel that keeps the promise."""

from dataclasses import replace

import numpy as np

from .._protocols import Demand, Run
from . import byte_products, sparse_products, tiles
from .centring import origin_for
from .problem import Problem
from .spread import Accumulator, ByteAccumulator, Spread

# The share of non-zeros at which BLAS overtakes each sparse kernel.
_DENSE_ABOVE = {"sparse": 0.22, "sparse-scipy": 0.09}
_SINGLE_ABOVE = 4e9  # multiplications; below it float32 saves less than checking it costs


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
    # Each slice sweeps the d × d sums once, so it should be long; but a stop waits for its end.
    rows = max(4096, min(2**20 // values, 2**16)) if values <= 4096 else 1024
    mending = problem.intake.gaps.per_row(values) + 32
    if kernel == byte_products.kernel_name():
        extra = byte_products.footprint(0, d)
        per_row = byte_products.footprint(1, d) - extra
    elif kernel == sparse_products.kernel_name():
        extra = sparse_products.footprint(0, d)
        per_row = (sparse_products.footprint(values, d) - extra) + 48 * values + mending
    else:
        size = np.dtype(kernel).itemsize
        extra = tiles.footprint(d, size)
        per_row = d * (size + (problem.dtype.itemsize if problem.sparse else 0)) + mending
    last = Demand(rows, per_row, 8 * d * (d + 16) + extra, after=after, per_thread=extra)
    return (survey_demand(problem), last) if problem.options.passes == 2 else (last,)


def survey_demand(problem: Problem) -> Demand:
    """Of a pass that finds each feature's mean and standard deviation."""
    values = problem.row_values
    per_row = values * (48 if problem.sparse else 8) + problem.intake.gaps.per_row(values) + 32
    return Demand(max(64, 2**18 // values), per_row, state=160 * problem.d)


def accumulate(problem: Problem, run: Run, kernel: str, after: int = 0) -> Spread:
    demand = demands(problem, kernel, after)[-1]
    if kernel == byte_products.kernel_name():
        tally = run.fold("Accumulating", ByteAccumulator(problem.d), demand)
        return tally.spread(byte_products.origin(problem.dtype))
    return run.fold("Accumulating", surveyed(problem, run, kernel), demand)


def surveyed(problem: Problem, run: Run, kernel: str) -> Accumulator:
    """The accumulator, which under `passes=2` gets the mean from a read of its own."""
    accumulator = accumulator_for(problem, kernel)
    if problem.options.passes != 2:
        return accumulator
    surveyor = Accumulator(problem.d, problem.intake, full=False)
    survey = run.fold("Surveying", surveyor, survey_demand(problem))
    std = np.sqrt(survey.squares / (survey.weight or 1))
    return replace(accumulator, origin=origin_for(survey.mean, std, accumulator.dtype))


def accumulator_for(problem: Problem, kernel: str) -> Accumulator:
    dtype = np.float32 if kernel == "float32" else np.float64
    densify = problem.sparse and kernel != sparse_products.kernel_name()
    return Accumulator(problem.d, problem.intake, True, dtype, densify)
