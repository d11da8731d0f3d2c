"""The Gram solver, for few samples and many features.

With Z the centred data, Z Zᵀ = U Σ² Uᵀ is only n × n, and the components are the rows of Σ⁻¹ Uᵀ Z.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._protocols import FEATURES, Demand, Run
from .. import eigen, tiles
from ..kernels import kernels_for
from ..kernels.exact import Exact
from ..kernels.kernel import Kernel
from ..missing import Overflow
from ..problem import Problem, Solution, Strategy
from ..rank import count_components
from . import wide
from .decompose import READ_AGAIN

_ROUGH = 1e-4  # the error that Z Zᵀ may have, since the second pass about squares it


def strategy(problem: Problem, memory: int) -> Strategy:
    n, d, k = problem.n, problem.d, problem.planned
    kernels = _kernels(problem)
    kernel, first = kernels[0], _products_demand(problem, kernels[-1], memory)
    # Centring in float64 takes four sweeps, or eight for wide types. An exact kernel needs none.
    centring = n * (3e-9 if problem.dtype.itemsize == 1 else 6e-9)
    products = kernel.terms / kernel.speed / d + centring * (not isinstance(kernel, Exact))
    passes = [first] * problem.weights.drops
    passes.append(replace(first, seconds=products, solving=2e-10 * n**3))
    last = wide.components_demand(problem, k)
    passes.append(replace(last, seconds=n * k / 2e10 + centring, solving=2 * d * k * k / 2e10))
    seconds = sum(d * each.seconds + each.solving for each in passes)
    return Strategy(tuple(passes), seconds, kernel.name())


def solve(problem: Problem, run: Run) -> Solution:
    """Solve with the fastest kernel, if it fits the budget and proves accurate.

    Otherwise solve with the most accurate kernel.
    """
    *rounding, last = _kernels(problem)
    if rounding and run.fits(_products_demand(problem, rounding[0], run.memory)):
        with suppress(Overflow):
            pairs = (solution := _solve_with(rounding[0], problem, run)).pairs
            if pairs.values.all() and pairs.errors.max() <= problem.promise:
                return solution
            del solution, pairs
    return _solve_with(last, problem, run)


def _solve_with(kernel: Kernel, problem: Problem, run: Run) -> Solution:
    n, demand = problem.n, _products_demand(problem, kernel, run.memory)
    prepare = wide.Prepare.of(problem, run, demand)
    _, weight = prepare.counted(n)
    if isinstance(kernel, Exact):
        raw = run.fold("Accumulating", kernel, demand)
        gram = _double_centre(raw.about(np.full(n, np.rint(raw.origin.mean()))).products)
        del raw
    else:
        gram = _uncentred(kernel, run.fold("Accumulating", wide.Prepared(prepare, kernel), demand))
    gram /= weight - 1
    left = eigen.plain(gram, partial(count_kept, problem, prepare), run.memory / gram.nbytes)
    del gram
    remedy = 'Use `precision="float64"`.' if kernel.error else READ_AGAIN
    return wide.solution(problem, run, prepare, left, kernel.name(), remedy, bool(kernel.error))


def count_kept(problem: Problem, prepare: wide.Prepare, values: np.ndarray) -> int:
    """Return how many components to find, given all the eigenvalues of Z Zᵀ.

    How many features vary is known only after the next pass. It lies between the rank and d, so
    both ends are tried.
    """
    (count, weight), d = prepare.counted(problem.n), problem.d
    values, ends = values[: min(count, d)], (d, int(np.count_nonzero(values)))
    return max(count_components(problem.options.n_components, values, weight, end) for end in ends)


def _kernels(problem: Problem) -> list[Kernel]:
    """Return the kernels that can sum Z Zᵀ, which they see as a problem on the transpose.

    An exact kernel takes the raw blocks, and the centring is done afterwards.
    """
    options, n, d = problem.options, problem.n, problem.d
    transposed = replace(problem, n=d, d=n, options=replace(options, passes="auto"))
    last = kernels_for(transposed)[-1]
    plain = options.center and not options.standardize and problem.feature_weights is None
    if isinstance(last, Exact) and plain and d * 4**last.bits <= 2**53:
        return [last]
    rounds = problem.promise >= 1e-6 and 2 * problem.planned <= n
    prepared = Problem(d, n, np.dtype(np.float64), replace(options, tol=_ROUGH if rounds else 1e-6))
    return [  # the origin is broadcast, since planning must not allocate n numbers
        replace(each, origin=np.broadcast_to(np.zeros((), each.dtype), n))
        for each in kernels_for(prepared)
    ]


def _products_demand(problem: Problem, kernel: Kernel, memory: int) -> Demand:
    n = problem.n
    rows = max(1024, min(2**21 // n, 2**16))
    own = kernel.demand()
    if isinstance(kernel, Exact):  # its blocks are not widened to float64
        rows, per_row = rows * (8 if kernel.bits == 8 else 1), own.per_row
    else:
        copy = own.per_row if kernel.error else 0  # the float64 kernel makes no copy
        per_row = wide.per_feature(problem) + copy
    after = eigen.plain_footprint(n, memory)
    return replace(own, rows=rows, per_row=per_row, after=after, axis=FEATURES)


def _uncentred(kernel: Kernel, state: Any) -> np.ndarray:
    """Return Z Zᵀ. The kernel has taken out each sample's mean, which is put back here."""
    sums, _ = kernel.result(state)
    tiles.add_outer(sums.scatter, sums.weight * sums.mean[None], sums.mean[None])
    tiles.mirror(sums.scatter)
    return sums.scatter


def _double_centre(raw: np.ndarray) -> np.ndarray:
    """Replace the whole numbers K by H K H, where H takes out the mean sample.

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
