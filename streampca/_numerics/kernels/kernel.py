"""What a kernel is."""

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
"""Finds the relative error that a kernel may have left in each variance of a solution."""

WORTHWHILE = 4e9
"""The multiplications below which rounding saves less than checking it costs."""


@dataclass(frozen=True)
class Kernel(ABC, Generic[State]):
    """One way to sum the products of a problem's features. It is a pass over the raw blocks."""

    problem: Problem
    origin: np.ndarray | None = None
    """A point near the mean, of type `dtype`, if an earlier pass has found one."""

    dtype: ClassVar[np.dtype] = np.dtype(np.float64)
    """In which blocks are moved to the origin. Products are always summed in float64."""

    error: ClassVar[float] = 0.0
    """What its rounding usually adds to float64's, relative to the largest variance. A kernel that
    has any comes with an `Audit`, and its result is kept only if that finds the promise kept."""

    @staticmethod
    @abstractmethod
    def name() -> str:
        """As `Model.info.kernel` gives it."""

    @property
    @abstractmethod
    def speed(self) -> float:
        """The `terms` that one core gets through in a second, roughly."""

    @property
    def terms(self) -> float:
        return self.problem.n * self.problem.d**2

    @abstractmethod
    def accepts(self) -> bool:
        """Whether it can serve the problem, and is worth trying before the kernels after it."""

    @abstractmethod
    def footprint(self) -> tuple[int, int]:
        """The bytes that `add` takes beside its state: for each thread, and for each row."""

    @abstractmethod
    def empty(self) -> State: ...

    @abstractmethod
    def add(self, state: State, start: int, block: Block, workspace: Workspace) -> State: ...

    @abstractmethod
    def merge(self, left: State, right: State) -> State: ...

    @abstractmethod
    def result(self, state: State) -> tuple[Sums, Audit | None]:
        """The sums, in the memory of the last state."""

    def products(self, width: int) -> Products | None:
        """Its way to multiply blocks by so many vectors, if it has one that is worth trying."""
        return None

    def rounding_pays(self, width: int) -> bool:
        """In `products`."""
        problem, options = self.problem, self.problem.options
        large = problem.n * problem.d * width >= WORTHWHILE and not problem.sparse
        return large and options.precision == "auto" and options.tol >= 5e-7

    def tuned(self, run: Run) -> Self | None:
        """As a few samples suggest that it should run, or None if its audit would reject it."""
        return self

    @property
    def audit_size(self) -> int:
        """The bytes that its audit keeps from the pass."""
        return 0

    def audit_footprint(self, memory: int) -> int:
        """The bytes that `tuned` and the audit take of those that they may."""
        return 0

    def demand(self, after: int = 0) -> Demand:
        d, values = self.problem.d, self.problem.row_values
        # Each slice sweeps the d × d sums once, so it should be long; but a stop waits for its end.
        rows = max(4096, min(2**20 // values, 2**16)) if values <= 4096 else 1024
        per_thread, per_row = self.footprint()
        state = 8 * d * (d + VECTORS) + per_thread + self.audit_size
        seconds = self.terms / self.speed / max(self.problem.n, 1)
        return Demand(rows, per_row, state, after=after, per_thread=per_thread, seconds=seconds)
