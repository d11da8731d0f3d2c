"""The leading eigenpairs of an operator, by block Krylov iteration (Musco and Musco, 2015).

The basis is kept orthonormal in full, and restarts from its best Ritz vectors when it has no more
room (Wu and Simon, 2000). Each step applies the operator once, to one block of rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..._blas import matmul, suited_to
from ..._errors import InputError
from ..eigen import relative, rounding
from ..problem import Eigenpairs
from ..rank import count_for_fraction
from .basis import deflate, orthonormalize, rotate

Operator = Callable[[np.ndarray], np.ndarray]
"""A function from rows P (b, d) to a new array P A, for A symmetric and positive semi-definite."""

# An unconverged Ritz value may lie more than one residual below the true one, so allow this many.
_CAUTION = 4
_MARGIN = 1.5  # a safety factor, since the bound is nearly reached on a steep spectrum


def block_width(k: int, d: int) -> int:
    """Return the number of rows in a block, for k components.

    The spare rows widen the gap that sets the rate of convergence, and show where that gap is.
    """
    return min(d, -(-(k + max(k // 2, 12)) // 8) * 8)


def footprint(width: int, room: int, d: int) -> int:
    """Return the bytes of the basis, of two more blocks, and of the small eigenproblems."""
    return 8 * ((room + 2 * width) * d + 6 * min(room + width, d) ** 2)


def room_within(memory: float, width: int, d: int) -> int:
    """Return how many rows the basis may have within `memory`.

    It has at least three blocks, and is kept small enough for each step to be cheap.
    """
    sizes = [min(blocks * width, d) for blocks in range(max(4, min(24, 1024 // width)), 2, -1)]
    return next((room for room in sizes if footprint(width, room, d) <= memory), sizes[-1])


@dataclass(frozen=True)
class Ritz:
    """The best approximations to the eigenpairs within a basis, valid until the next step."""

    values: np.ndarray  # (m,) descending; each is at most the true value
    excess: np.ndarray  # (m,) how much more the true value may be
    noise: float  # the absolute error that rounding adds
    mixing: np.ndarray  # (m, m) from the basis to the Ritz vectors
    basis: np.ndarray  # (m, d)

    def vectors(self, count: int) -> np.ndarray:
        return self.mixing[:count] @ self.basis


def steps(
    operator: Operator, start: np.ndarray, room: int, trace: float, rng: np.random.Generator
) -> Iterator[Ritz]:
    """Iterate from a block of rows, which is overwritten, in a basis of at most `room` rows."""
    width, d = start.shape
    room = min(room, d)
    basis, reduced = np.empty((room, d)), np.zeros((room, room))  # Q, and Q A Qᵀ
    block, m, noise = start, 0, 0.0
    unit = trace or 1.0  # residuals are squared, which would overflow or vanish in other units
    del start
    while True:
        if m + len(block) > d:  # what is left of the space is narrower than a block
            block = block[: d - m]
            block[:] = 0
        orthonormalize(block, basis[:m], rng)
        new = slice(m, m + len(block))
        m, basis[new] = new.stop, block
        del block
        block = operator(basis[new])
        block /= unit
        reduced[new, :m] = deflate(block, basis[:m])
        # The reduced matrix would be symmetric but for rounding, which is thus measured.
        noise = max(noise, abs(reduced[new, new] - reduced[new, new].T).max())
        residuals = matmul(block, block.T)
        with suited_to(m):
            values, vectors = np.linalg.eigh(reduced[:m, :m])
            values, mixing = values[::-1], vectors.T[::-1]
            # The residual of Ritz vector i is mixing[i, new] @ block.
            lengths, directions = np.linalg.eigh(residuals)
            coupling = mixing[:, new] @ (directions * np.sqrt(np.maximum(lengths, 0)))
            excess = np.zeros(m) if m == d else _excess(values, coupling, width, trace / unit)
        floor = max(noise, rounding(d) * values[0])
        yield Ritz(values * unit, excess * unit, floor * unit, mixing, basis[:m])
        if m == d:
            return
        if m + width > room and room < d:
            m = max(width, min(room - 2 * width, room // 2))
            rotate(basis[: new.stop], mixing[:m])
            reduced[:m, :m] = np.diag(values[:m])


def _excess(values: np.ndarray, coupling: np.ndarray, width: int, trace: float) -> np.ndarray:
    """Return how far above each Ritz value the true eigenvalue may lie.

    In the first j Ritz vectors and their complement, A = [[Θ, C], [Cᵀ, B]]. If B ≤ β I, the
    eigenvalues of [[Θ, C], [Cᵀ, β I]] bound those of A from above, clusters included. β is not
    known. But a block finds the leading `width` directions first, so the next Ritz value, plus a
    few times its residual, stands in for it. j is chosen to make β least.
    """
    ceilings = values[:width] + _CAUTION * np.linalg.norm(coupling[:width], axis=1)
    j = int(ceilings.argmin())
    # The variance that the first j leave unexplained is a sure bound.
    beta = min(ceilings[j], max(trace - values[:j].sum(), 0) + 1e-6 * trace)
    border = beta * np.eye(coupling.shape[1])
    bordered = np.block([[np.diag(values[:j]), coupling[:j]], [coupling[:j].T, border]])
    bounds = np.full(len(values), beta)
    bounds[:j] = np.linalg.eigvalsh(bordered)[::-1][:j]
    return _MARGIN * np.maximum(bounds - values, 0)


class TooMany(InputError):
    """The wanted fraction of the variance takes more components than there is memory for."""


@dataclass(frozen=True)
class Outcome:
    pairs: Eigenpairs
    converged: bool
    block: np.ndarray  # the rows from which the iteration can go on


@dataclass(frozen=True)
class Search:
    """Iterates until the wanted values are within `tol`, or as near as rounding lets them be."""

    wanted: int | float
    most: int  # the most components that the data can have
    trace: float
    tol: float
    memory: float  # the bytes for the basis and its blocks
    # Says whether a block may be widened to this many rows, as a fraction may require.
    allows: Callable[[int], bool]
    rng: np.random.Generator
    impatient: bool = False  # whether to stop once the spectrum is seen to need too many steps

    def run(
        self, operator: Operator, start: np.ndarray, most_steps: int, give_up: bool = False
    ) -> Outcome:
        """Iterate from `start`, for about `most_steps` steps at most.

        With `give_up`, stop as soon as the operator's rounding proves too coarse.
        """
        width, d = start.shape
        iteration = steps(operator, start, room_within(self.memory, width, d), self.trace, self.rng)
        for taken, ritz in enumerate(iteration, 1):
            if taken == 1 and width < d:  # one block says too little about what lies outside it
                continue
            k, complete = self._count(ritz, width)
            values, excess = ritz.values[:k], ritz.excess[:k]
            if give_up and ritz.noise > self.tol / 4 * (values[-1] + excess[-1]):
                return _outcome(ritz, k, width, converged=False)
            # A block that is too narrow need only be good enough to tell how wide to make it.
            slack = self.tol * values - ritz.noise if complete else values / 4
            converged = all(excess <= np.maximum(slack, ritz.noise / 4))
            if converged and not complete:
                break
            if converged or taken >= most_steps:
                return _outcome(ritz, k, width, converged)
            judged = self.impatient and complete and taken > 2
            if judged and _likely_steps(ritz, k, width) > most_steps:
                return _outcome(ritz, k, width, converged=False)
        wider = self._widened(ritz, width)
        del ritz, iteration, start
        return self.run(operator, wider, most_steps - taken, give_up)

    def _count(self, ritz: Ritz, width: int) -> tuple[int, bool]:
        """Return how many components must converge, and whether those are all that are wanted."""
        if isinstance(self.wanted, int):
            return self.wanted, True
        within = min(width if width == ritz.basis.shape[1] else width * 4 // 5, self.most)
        k = count_for_fraction(self.wanted, ritz.values[:within], self.trace)
        return k or within, k is not None or within == self.most

    def _widened(self, ritz: Ritz, width: int) -> np.ndarray:
        """Return a wider block, with room for as many components as the fraction may take."""
        # No later component adds more than the last of this block.
        lacking = self.wanted * self.trace - ritz.values[:width].sum()
        fewest = width + lacking / max(ritz.values[width - 1], ritz.noise)
        seen = count_for_fraction(self.wanted, ritz.values, self.trace)
        k, d = int(min(max(seen or fewest, width), self.most)), ritz.basis.shape[1]
        if not self.allows(block_width(k, d)):
            raise TooMany(
                f"`n_components={self.wanted}` takes about {k:,} components or more, too many "
                "for the budget. Ask for less of the variance, or raise `memory=`."
            )
        block = np.zeros((block_width(k, d), d))
        block[:width] = ritz.vectors(width)
        return block


def _likely_steps(ritz: Ritz, k: int, width: int) -> float:
    """Estimate how many steps in all would bring the error of the kth value down to rounding.

    By the Kaniel–Paige–Saad bound, its error after t steps goes as 1 / Tₜ(1 + 2γ)², where Tₜ is a
    Chebyshev polynomial, and γ is the gap to the first value beyond the block, relative to the
    range of those beyond. Early Ritz values overstate the gap, so this errs towards going on.
    """
    kth, beyond, least = ritz.values[[k - 1, width, -1]]
    gap = (kth - beyond + ritz.noise) / (beyond - least + ritz.noise)
    return float(np.log(max(kth / ritz.noise, 1)) / (2 * np.arccosh(1 + 2 * gap)))


def _outcome(ritz: Ritz, k: int, width: int, converged: bool) -> Outcome:
    values = np.where(ritz.values[:k] > 4 * ritz.noise, ritz.values[:k], 0.0)
    errors = relative(ritz.excess[:k] + ritz.noise, values)
    block = ritz.vectors(k if converged else width)
    return Outcome(Eigenpairs(values, block[:k], errors), converged, block)
