"""The base class of the kernels, each of which is one way to sum XᵀX over blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic, Self, TypeAlias

import numpy as np

from ..._protocols import Block, Demand, Run, State
from ..._workspace import Workspace
from ..moments import VECTORS, Sums
from ..problem import Problem, Solution
from .products import Products

Audit: TypeAlias = Callable[[Run, Solution], np.ndarray]
"""A function that estimates the relative error that a kernel has left in each variance."""

WORTHWHILE = 4e9
"""With fewer multiplications than this, rounding saves less time than checking it costs."""


@dataclass(frozen=True)
class Kernel(ABC, Generic[State]):
    """One way to sum the products of a problem's features. It is a pass over the raw blocks.

    A new kernel says what it `accepts`, gives its `speed` and `footprint`, and has an `add` that
    takes the block as it was read. If it rounds more than float64 does, it also gives its `error`,
    and `result` returns an audit. List it in `KERNELS`, before the kernels that it should be
    preferred to.
    """

    problem: Problem
    origin: np.ndarray | None = None
    """A point near the mean, of type `dtype`, if an earlier pass has found one."""

    dtype: ClassVar[np.dtype] = np.dtype(np.float64)
    """The type in which blocks are moved to the origin. Products are always summed in float64."""

    error: ClassVar[float] = 0.0
    """The usual rounding error beyond float64's, relative to the largest variance. If it is not 0,
    the kernel comes with an `Audit`, and its result is kept only if the audit finds the promised
    accuracy."""

    @staticmethod
    @abstractmethod
    def name() -> str:
        """Return the name that `Model.info.kernel` shows."""

    @property
    @abstractmethod
    def speed(self) -> float:
        """Return roughly how many of the `terms` one core multiplies in a second."""

    @property
    def terms(self) -> float:
        return self.problem.n * self.problem.d**2

    @abstractmethod
    def accepts(self) -> bool:
        """Return whether this kernel suits the problem, and is worth trying before later ones."""

    @abstractmethod
    def footprint(self) -> tuple[int, int]:
        """Return the bytes that `add` takes beside its state: for each thread, and for each row."""

    @abstractmethod
    def empty(self) -> State: ...

    @abstractmethod
    def add(self, state: State, start: int, block: Block, workspace: Workspace) -> State: ...

    @abstractmethod
    def merge(self, left: State, right: State) -> State: ...

    @abstractmethod
    def result(self, state: State) -> tuple[Sums, Audit | None]:
        """Return the sums, which reuse the state's memory, and the audit if the kernel rounds."""

    def products(self, width: int) -> Products | None:
        """Return this kernel's way to multiply blocks by `width` vectors, if it is worth trying."""
        return None

    def rounding_pays(self, width: int) -> bool:
        """Return whether rounded products with `width` vectors are allowed and would save time."""
        problem, options = self.problem, self.problem.options
        large = problem.n * problem.d * width >= WORTHWHILE and not problem.sparse
        return large and options.precision == "auto" and options.tol >= 5e-7

    def tuned(self, first: np.ndarray) -> Self | None:
        """Return the kernel with settings chosen from the data's first samples.

        Return None if the samples suggest that the audit would reject the result.
        """
        return self

    @property
    def audit_size(self) -> int:
        """Return the bytes that the pass keeps for the audit."""
        return 0

    def audit_footprint(self, memory: int) -> int:
        """Return the bytes that `tuned` and the audit take, if they may take up to `memory`."""
        return 0

    def demand(self, after: int = 0) -> Demand:
        d, values = self.problem.d, self.problem.row_values
        # Each slice sweeps the d × d sums once, so slices should be long. But a job can stop only
        # between slices.
        rows = max(4096, min(2**20 // values, 2**16)) if values <= 4096 else 1024
        per_thread, per_row = self.footprint()
        state = 8 * d * (d + VECTORS) + per_thread + self.audit_size
        seconds = self.terms / self.speed / max(self.problem.n, 1)
        return Demand(rows, per_row, state, after=after, per_thread=per_thread, seconds=seconds)
