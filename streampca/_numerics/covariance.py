"""The covariance solver: one read into a d × d matrix, then its eigendecomposition."""

from dataclasses import replace

from .._blas import blas_threads
from .._protocols import Run
from . import scatter, single
from .decompose import decompose, footprint, iterates
from .gaps import Overflow
from .problem import Problem, Solution, Strategy


def strategy(problem: Problem, memory: int) -> Strategy:
    n, d, kernel = problem.n, problem.d, scatter.kernel_for(problem)
    products = n * problem.row_values**2 if kernel.startswith("sparse") else n * d * d
    solving = 6e-10 * d * d * problem.planned if iterates(problem, memory) else 1.5e-10 * d**3
    demands = scatter.demands(problem, kernel, footprint(problem, memory))
    return Strategy(demands, products / speed(kernel) + solving, kernel)


def speed(kernel: str) -> float:
    """The n · d² terms of a symmetric product that one core gets through in a second."""
    speeds = {"avx512-vnni": 4e11, "avx2": 1.5e11, "float64": 4e10, "sparse": 2e9}
    return speeds.get(kernel, 2e8 if kernel.startswith("sparse") else 8e10)


def solve(problem: Problem, run: Run) -> Solution:
    kernel, after = scatter.kernel_for(problem), footprint(problem, run.memory)
    if kernel == "float32":
        forced = problem.options.precision == "float32"
        if forced or not run.fits(scatter.demands(problem, "float64", after)[-1]):
            return _in_float32(problem, run, after)
        if solution := _try_float32(problem, run, after):
            return solution
        kernel = "float64"
    return decompose(problem, scatter.accumulate(problem, run, kernel, after), kernel, run.memory)


def _try_float32(problem: Problem, run: Run, after: int) -> Solution | None:
    with blas_threads(1):  # or they would still be spinning when the pass begins
        if not single.looks_safe(problem, run):
            return None
    try:
        solution = _in_float32(problem, run, after)
    except Overflow:
        return None
    return solution if solution.pairs.errors.max() <= single.LIMIT else None


def _in_float32(problem: Problem, run: Run, after: int) -> Solution:
    spread, bursts = single.accumulate(problem, run, after)
    solution = decompose(problem, spread, "float32", run.memory)
    del spread
    errors = single.audit(problem, run, solution.features, solution.pairs, bursts)
    pairs = replace(solution.pairs, errors=errors + solution.pairs.errors)
    return replace(solution, pairs=pairs, remedy='Use `precision="float64"`.')
