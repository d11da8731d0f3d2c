"""The two-pass accumulator, which reads the data block by block into its mean and XᵀX.

The textbook method reads the data twice, and `passes=2` asks for exactly that:

1. Find the mean and the standard deviation of each feature (`moments.Statistics`).
2. Subtract the mean from each block X, and add up the d × d products XᵀX (a `Kernel`). A mean that
   is within one standard deviation of 0 stays in, and is taken out of the products, as below.

The first pass is there for accuracy. If a feature's mean is large beside its standard deviation,
then its raw squares are huge, and taking the mean out of their sum cancels most of the digits.
Standardising needs no pass of its own, since the d × d sums are divided by the standard deviations
afterwards.

By default the data is read once, with the same result to within rounding. For any point c, and n
samples x with the mean m,

    Σ (x − m)ᵀ(x − m) = Σ (x − c)ᵀ(x − c) − n (m − c)ᵀ(m − c),

and the subtraction is harmless if c is within a few standard deviations of m. So the mean need not
be known in advance. Each block is moved to an origin c near its own mean, and is corrected as
above. Two sets of samples, each summed about its own mean, then merge by the update of Chan, Golub
and LeVeque (1983):

    S = S₁ + S₂ + n₁ n₂ / (n₁ + n₂) · (m₂ − m₁)ᵀ(m₂ − m₁).

That update only adds to the squares, so it cancels nothing. `moments.add_block` and `moments.merge`
hold both formulas. The integer and fixed-point kernels instead carry one origin from block to
block, and correct for it at the end (`kernels/raw_sums.py`).
"""

from dataclasses import replace

import numpy as np

from .._protocols import Demand, Run
from .blocks import origin_for
from .kernels.kernel import Audit, Kernel
from .moments import Statistics, Sums


def accumulate(kernel: Kernel, run: Run, after: int = 0) -> tuple[Sums, Audit | None]:
    """Read the data, and return its sums and, if the kernel rounds, an audit of the rounding.

    `after` is the number of bytes that the caller needs once the last pass has ended.
    """
    problem = kernel.problem
    *before, demand = demands(kernel, after)
    if before:
        sums = run.fold("Finding means", Statistics(problem.d, problem.weights), *before)
        std = np.sqrt(sums.squares / (sums.weight or 1))
        kernel = replace(kernel, origin=origin_for(sums.mean, std, kernel.dtype))
    return kernel.result(run.fold("Accumulating", kernel, demand))


def demands(kernel: Kernel, after: int = 0) -> tuple[Demand, ...]:
    """Return what each pass of `accumulate` needs: two demands with `passes=2`, otherwise one."""
    problem = kernel.problem
    if problem.options.passes != 2:
        return (kernel.demand(after),)
    statistics = Statistics(problem.d, problem.weights)
    return statistics.demand(problem.row_values, problem.sparse), kernel.demand(after)
