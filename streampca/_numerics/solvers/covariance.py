"""The covariance solver: one read into a d × d matrix, then its eigendecomposition."""

from contextlib import suppress
from dataclasses import replace

from ..._blas import blas_threads
from ..._protocols import SAMPLES, Run
from ..accumulate import accumulate, demands
from ..kernels import forecast, kernels_for
from ..kernels.kernel import Kernel
from ..missing import Overflow
from ..problem import Problem, Solution, Strategy
from .decompose import decompose, footprint, iterates


def strategy(problem: Problem, memory: int) -> Strategy:
    kernel = _kernels(problem, memory)[0]
    *before, last = demands(kernel, _after(kernel, memory))
    last = replace(last, solving=solving_seconds(problem, memory))
    return Strategy((*before, last), kernel.terms / kernel.speed + last.solving, kernel.name())


def solving_seconds(problem: Problem, memory: int) -> float:
    d = problem.d
    return 6e-10 * d * d * problem.planned if iterates(problem, memory) else 1.5e-10 * d**3


def solve(problem: Problem, run: Run) -> Solution:
    """Solve with the first kernel that looks accurate enough.

    If its audit fails, read the data again with the most accurate kernel that fits the budget.
    """
    first, *others = _kernels(problem, run.memory)
    *audited, last = first, *(k for k in others if run.fits(k.demand(_after(k, run.memory))))
    if audited and (kernel := _first_tuned(audited, run)):
        with suppress(Overflow):
            if (solution := _solve_with(kernel, run)).pairs.errors.max() <= problem.promise:
                return solution
            del solution
    return _solve_with(last, run)


def _first_tuned(kernels: list[Kernel], run: Run) -> Kernel | None:
    """Return the first kernel that is likely to pass its audit, with its settings chosen."""
    first = forecast.first_samples(kernels[0].problem, run)
    with blas_threads(1):  # more BLAS threads would still be spinning when the pass begins
        return next(filter(None, (kernel.tuned(first) for kernel in kernels)), None)


def _kernels(problem: Problem, memory: int) -> list[Kernel]:
    """Return the kernels to try, starting at the first that leaves room for some samples.

    If none does, start at the one that needs the least memory.
    """
    kernels = kernels_for(problem)
    least = [kernel.demand(_after(kernel, 0)) for kernel in kernels]
    sizes = [max(demand.state + 256 * demand.per_row, demand.after) for demand in least]
    room = max(memory, min(sizes))
    return kernels[next(at for at, size in enumerate(sizes) if size <= room) :]


def _solve_with(kernel: Kernel, run: Run) -> Solution:
    sums, audit = accumulate(kernel, run, _after(kernel, run.memory))
    memory = run.memory - kernel.audit_size
    taken = kernel.audit_size + run.matrix.resident + run.matrix.footprint(SAMPLES, 1)
    kept = sums.copy() if kernel.problem.keeps_sums else None
    solution = replace(decompose(kernel.problem, sums, kernel.name(), memory, taken), sums=kept)
    del sums
    if audit is None:
        return solution
    pairs = replace(solution.pairs, errors=audit(run, solution) + solution.pairs.errors)
    return replace(solution, pairs=pairs, remedy='Use `precision="float64"`.')


def _after(kernel: Kernel, memory: int) -> int:
    solving = footprint(kernel.problem, max(memory - kernel.audit_size, 0)) + kernel.audit_size
    return max(solving, kernel.audit_footprint(memory))
