"""What the layers know of each other: a matrix to read, a pass to run, a sink to fill."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from ._workspace import Workspace

Block: TypeAlias = Any
"""A 2-D NumPy array or, from a sparse matrix, a SciPy `csr_array` in canonical form."""

State = TypeVar("State")

SAMPLES, FEATURES = 0, 1


class Matrix(ABC):
    """The values of samples × features, read on demand. Many threads may read them at once.

    A matrix has no labels. A `Source` holds it together with its samples and its features.
    """

    name: str
    """The name in messages and provenance, as in "faces.h5:/X". It never holds credentials."""

    shape: tuple[int, int]

    flattened: tuple[bool, bool] = (False, False)
    """Whether the samples, and whether the features, lie on several axes of the stored array."""

    dtype: np.dtype
    """Of the blocks: bool, integer or float, in native byte order. A missing value is NaN."""

    chunks: tuple[int, int] = (1, 1)
    """The samples and features that storage fetches together, however few are asked for."""

    compressed: bool = False

    gathers: bool = False
    """Whether one request fetches a block, in however many chunks it lies."""

    decoding: float = 0.0
    """About the core-seconds to make one sample, beside copying, decompressing and the few
    sweeps over its values that each step is taken to make."""

    decodes_once: bool = False
    """Whether the samples that one pass makes are kept for the next."""

    nonzeros: int | None = None
    """The count of stored values if the blocks are sparse."""

    resident: int = 0
    """The bytes that reading takes once for the whole job, as for a file that cannot stream."""

    footer: int = 0
    """The part of `resident` that describes its file, and is let go when another is read."""

    in_memory: bool = False
    """Whether its values are read straight from a NumPy array in this process."""

    portable: bool = True
    """Whether its pickle is small, and another process can read the data through it."""

    places: tuple[tuple[str, str], ...] = ()
    """The (absolute path or URL, dataset) of each stored array that it reads."""

    guessed: bool = False
    """Whether `stamp` is only a guess, which may stay the same when the data changes."""

    depth: int = 0
    """How many views lie within it. Views of one depth may share a buffer, and others may not."""

    feature_numbers: np.ndarray | None = None
    """If steps kept only some features, the number that each had before those steps."""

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

    def most_values(self, axis: int, length: int) -> int:
        """That such a block stores, if it is sparse."""
        return self.footprint(axis, length) // (self.dtype.itemsize + 4)

    def locate(self, sample: int) -> tuple[str, int]:
        """The name of the stored array that holds a sample, and the sample's number there."""
        return self.name, sample

    def lazy(self) -> Any:
        """The matrix as a 2-D Dask array of `dtype`, if it is made of one; otherwise None."""
        return None


class View(Matrix):
    """A matrix that is made from another, and is like it in all that a subclass leaves alone.

    A subclass that changes what `read` returns makes the same change in `lazy`.
    """

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.depth = matrix, matrix.depth + 1
        self.name, self.shape, self.dtype = matrix.name, matrix.shape, matrix.dtype
        self.flattened, self.feature_numbers = matrix.flattened, matrix.feature_numbers
        self.chunks, self.compressed = matrix.chunks, matrix.compressed
        self.gathers, self.in_memory = matrix.gathers, matrix.in_memory
        self.decoding, self.decodes_once = matrix.decoding, matrix.decodes_once
        self.nonzeros, self.resident, self.footer = matrix.nonzeros, matrix.resident, matrix.footer
        self.portable, self.places, self.guessed = matrix.portable, matrix.places, matrix.guessed

    @property
    def stored_size(self) -> int:
        return self.matrix.stored_size

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        return self.matrix.read(samples, features, workspace)

    def footprint(self, axis: int, length: int) -> int:
        return self.matrix.footprint(axis, length)

    def most_values(self, axis: int, length: int) -> int:
        return self.matrix.most_values(axis, length)

    def stamp(self) -> str:
        return self.matrix.stamp()

    def block_end(self, axis: int, start: int, length: int) -> int:
        return self.matrix.block_end(axis, start, length)

    def locate(self, sample: int) -> tuple[str, int]:
        return self.matrix.locate(sample)

    def lazy(self) -> Any:
        return self.matrix.lazy()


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
    """The memory, in bytes, and the time that a pass takes, known before it can be built."""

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

    seconds: float = 0.0
    """About what one core spends on a row's products, beyond a few sweeps over its values."""

    solving: float = 0.0
    """About the seconds that the caller then works alone, as on an eigenproblem."""


class Run(Protocol):
    """The engine as a solver sees it, bound to one matrix."""

    @property
    def matrix(self) -> Matrix: ...

    @property
    def memory(self) -> int:
        """The bytes that the solver may use."""

    def before_steps(self) -> "Run":
        """The same job, with passes that read the values as they are stored."""

    def fits(self, demand: Demand) -> bool: ...

    def seconds(self, demand: Demand) -> float:
        """An estimate of the wall time of one pass."""

    def fold(self, title: str, pass_: Pass[State], demand: Demand) -> State: ...

    def write(self, title: str, transform: Transform, sink: Sink, demand: Demand) -> None: ...

    def peek(self, start: int, rows: int) -> Block:
        """A copy of a few samples, outside any pass. It may hold fewer than were asked for."""
