"""What the layers know of each other: a matrix to read, a pass to run, a sink to fill."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from ._axes import Axes
from ._workspace import Workspace

Block: TypeAlias = Any
"""A 2-D NumPy array or, from a sparse matrix, a SciPy `csr_array` in canonical form."""

State = TypeVar("State")

SAMPLES, FEATURES = 0, 1


class Matrix(ABC):
    """Samples × features, read on demand. It pickles, and many threads may read it at once."""

    name: str
    """For messages and provenance, as in "faces.h5:/X". Never holds credentials."""

    axes: Axes

    dtype: np.dtype
    """Of the blocks: bool, integer or float, in native byte order. A missing value is NaN."""

    chunks: tuple[int, int] = (1, 1)
    """The samples and features that storage fetches together, however few are asked for."""

    compressed: bool = False

    nonzeros: int | None = None
    """The count of stored values if the blocks are sparse."""

    resident: int = 0
    """The bytes that reading takes once for the whole job, as for a file that cannot stream."""

    portable: bool = True
    """Whether its pickle is small, and another process can read the data through it."""

    places: tuple[tuple[str, str], ...] = ()
    """The (absolute path or URL, dataset) of each stored array that it reads."""

    attrs: Mapping[str, Any] = {}
    """The stored array's attributes, where they are plain numbers or text."""

    doubts: tuple[str, ...] = ()
    """Warnings for whoever reads it, such as unwritten chunks or label columns left out."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.axes.flat_shape

    @property
    def stored_size(self) -> int:
        """About the bytes that storage holds for it, compression aside."""
        if self.nonzeros is not None:
            return self.nonzeros * (self.dtype.itemsize + 4)
        return self.shape[SAMPLES] * self.shape[FEATURES] * self.dtype.itemsize

    @abstractmethod
    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        """The values in two ranges, each with an explicit start and stop inside the shape.

        The block may have any strides, must not be written to, and lasts until the next read
        with this workspace.
        """

    @abstractmethod
    def stamp(self) -> str:
        """Text that changes when the stored data does, found without reading the data."""

    def block_end(self, axis: int, start: int, length: int) -> int:
        """Where a block from `start` should end: within `length`, on a chunk's edge if one is."""
        stop = start + length
        if stop >= self.shape[axis]:
            return self.shape[axis]
        edge = stop - stop % self.chunks[axis]
        return edge if edge > start else stop

    def footprint(self, axis: int, length: int) -> int:
        """The most bytes that one worker takes to read a block that `block_end` allows."""
        return length * self.shape[1 - axis] * self.dtype.itemsize

    def locate(self, sample: int) -> tuple[str, int]:
        """The name of the stored array that holds a sample, and the sample's number there."""
        return self.name, sample

    def lazy(self) -> Any:
        """The matrix as a 2-D Dask array of `dtype`, if it is made of one; otherwise None."""
        return None


class Sink(Protocol):
    """An unfinished output. Many threads may write to it at once, in any order."""

    @property
    def alignment(self) -> int:
        """Two writers never share the samples between two multiples of this."""

    @property
    def portable(self) -> bool:
        """Whether other processes can write through its pickle."""

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        """Store a (samples, features) block, already of the output's type."""


class Pass(Protocol[State]):
    """A fold over blocks: a small frozen dataclass that pickles.

    A state is a dataclass of numbers and arrays whose shapes are those of `empty()`, so that a
    checkpoint can store and check it. `add` and `merge` may reuse their first argument.
    """

    def empty(self) -> State: ...

    def add(self, state: State, start: int, block: Block, workspace: Workspace) -> State: ...

    def merge(self, left: State, right: State) -> State: ...


Transform: TypeAlias = Callable[[int, Block, Workspace], np.ndarray]
"""From a block and its start to as many rows of output. A frozen dataclass, like a pass."""


@dataclass(frozen=True)
class Demand:
    """The memory that a pass takes, in bytes, known before the pass itself can be built."""

    rows: int
    """The slice of a block on which it runs at full speed. It gets fewer if memory is short."""

    per_row: int
    """Work space, for each worker and each row of a slice."""

    state: int = 0
    """For each worker: its state, and work space that does not grow with the rows."""

    constants: int = 0
    """The pass's own arrays, which the workers of one process share."""

    held: int = 0
    """What the caller keeps while the pass runs."""

    after: int = 0
    """The caller's peak once the pass is over, as when it solves an eigenproblem."""

    per_thread: int | None = None
    """Work space for each extra thread, if several can work on one state."""

    axis: int = SAMPLES
    """With FEATURES the pass runs over the transpose: a row of its blocks is a feature."""


class Run(Protocol):
    """The engine as a solver sees it, bound to one matrix."""

    @property
    def memory(self) -> int:
        """The bytes that the solver may use."""

    def fits(self, demand: Demand) -> bool: ...

    def fold(self, title: str, pass_: Pass[State], demand: Demand) -> State: ...

    def write(self, title: str, transform: Transform, sink: Sink, demand: Demand) -> None: ...

    def peek(self, start: int, rows: int) -> Block:
        """A copy of a few samples, outside any pass. It may hold fewer than were asked for."""
