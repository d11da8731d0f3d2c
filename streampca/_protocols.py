"""The interfaces between the layers: a matrix to read, a pass to run and a sink to fill."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from ._workspace import Workspace

Block: TypeAlias = Any
"""A 2-D NumPy array or, from a sparse matrix, a SciPy `csr_array` in canonical form."""

State = TypeVar("State")

SAMPLES, FEATURES = 0, 1


def stack_blocks(blocks: Sequence[Block]) -> Block:
    """Return one block with the samples of several, which are all dense or all sparse."""
    if len(blocks) == 1:
        return blocks[0]
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from scipy import sparse

    return sparse.vstack(blocks, format="csr")


class Matrix(ABC):
    """The values of samples × features, read on demand. Many threads may read them at once.

    A matrix has no labels. A `Source` holds it together with its samples and its features.
    """

    name: str
    """The name in messages and provenance, as in "faces.h5:/X". It never holds credentials."""

    shape: tuple[int, int]

    flattened: tuple[bool, bool] = (False, False)
    """Whether the samples lie on several axes of the stored array, and whether the features do."""

    dtype: np.dtype
    """The type of the blocks: bool, integer or float, in native byte order.

    A missing value is NaN.
    """

    chunks: tuple[int, int] = (1, 1)
    """The samples and features that storage fetches together, however few are asked for."""

    compressed: bool = False

    gathers: bool = False
    """Whether one request fetches a whole block, however many chunks the block spans."""

    decoding: float = 0.0
    """The estimated core-seconds to decode one sample.

    This leaves out copying, decompressing and a few sweeps over the values for each step, which are
    estimated separately.
    """

    decodes_once: bool = False
    """Whether the samples that one pass decodes are kept for the next pass."""

    nonzeros: int | None = None
    """The count of stored values if the blocks are sparse."""

    resident: int = 0
    """The bytes that reading holds for the whole job, such as a file that must be loaded whole."""

    footer: int = 0
    """The part of `resident` that is a file's metadata, which is freed for the next file."""

    in_memory: bool = False
    """Whether the values are read directly from a NumPy array in this process."""

    portable: bool = True
    """Whether the matrix has a small pickle through which another process can read the data."""

    places: tuple[tuple[str, str], ...] = ()
    """The (absolute path or URL, dataset) of each stored array that the matrix reads."""

    guessed: bool = False
    """Whether `stamp` is only a guess, which may stay the same when the data changes."""

    depth: int = 0
    """The number of views below this matrix. Only views of the same depth may share a buffer."""

    feature_numbers: np.ndarray | None = None
    """If steps kept only some features, the index that each feature had before the steps."""

    @property
    def stored_size(self) -> int:
        """The approximate size of the stored values in bytes, before compression."""
        if self.nonzeros is not None:
            return self.nonzeros * (self.dtype.itemsize + 4)
        return self.shape[SAMPLES] * self.shape[FEATURES] * self.dtype.itemsize

    @abstractmethod
    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        """Return the values in two ranges, each with an explicit start and stop inside the shape.

        The block may have any strides and must not be written to. It is valid until the next read
        with this workspace.
        """

    @abstractmethod
    def stamp(self) -> str:
        """Return a text that changes whenever the stored data does, without reading the data."""

    def block_end(self, axis: int, start: int, length: int) -> int:
        """Return where a block from `start` ends: within `length`, and at a chunk's edge if any."""
        stop = start + length
        if stop >= self.shape[axis]:
            return self.shape[axis]
        edge = stop - stop % self.chunks[axis]
        return edge if edge > start else stop

    def footprint(self, axis: int, length: int) -> int:
        """Return the most bytes that one worker needs to read a block that `block_end` allows."""
        return length * self.shape[1 - axis] * self.dtype.itemsize

    def most_values(self, axis: int, length: int) -> int:
        """Return the most values that a sparse block of at most this length can store."""
        return self.footprint(axis, length) // (self.dtype.itemsize + 4)

    def locate(self, sample: int) -> tuple[str, int]:
        """Return the name of the stored array that holds a sample, and the sample's index there."""
        return self.name, sample

    def lazy(self) -> Any:
        """Return the matrix as a 2-D Dask array of `dtype`, or None unless it was given as one."""
        return None


class View(Matrix):
    """A matrix that wraps another, and passes on everything that a subclass does not override.

    A subclass that changes what `read` returns must make the same change in `lazy`.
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
        """The sink is divided at multiples of this many samples. Writers must not share a part."""

    @property
    def portable(self) -> bool:
        """Whether other processes can write through a pickle of the sink."""

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        """Store a (samples, features) block that already has the output's type."""


class Pass(Protocol[State]):
    """A fold over blocks: a small frozen dataclass that pickles.

    A state is a dataclass of numbers and arrays whose shapes are those of `empty()`, so that a
    checkpoint can store and check it. `add` and `merge` may reuse their first argument.
    """

    def empty(self) -> State: ...

    def add(self, state: State, start: int, block: Block, workspace: Workspace) -> State: ...

    def merge(self, left: State, right: State) -> State: ...


Transform: TypeAlias = Callable[[int, Block, Workspace], np.ndarray]
"""Maps a block and the index of its first sample to one row of output for each sample.

Like a pass, a transform is a frozen dataclass.
"""


@dataclass(frozen=True)
class Demand:
    """The memory, in bytes, and the time that a pass takes, known before it can be built."""

    rows: int
    """The rows in a slice of a block with which the pass runs at full speed.

    The pass gets fewer rows if memory is short.
    """

    per_row: int
    """Work space, for each worker and each row of a slice."""

    state: int = 0
    """The bytes of each worker's state, and of its work space that does not grow with the rows."""

    constants: int = 0
    """The bytes of the pass's own arrays, which the workers of one process share."""

    held: int = 0
    """The bytes that the caller holds while the pass runs."""

    after: int = 0
    """The caller's peak memory after the pass, such as for solving an eigenproblem."""

    per_thread: int | None = None
    """Work space for each extra thread, if several can work on one state."""

    axis: int = SAMPLES
    """The axis that is cut into blocks. With `FEATURES`, each row of a block is one feature."""

    seconds: float = 0.0
    """The estimated core-seconds for one row's products, beyond a few sweeps over its values."""

    solving: float = 0.0
    """The estimated seconds that the caller works after the pass, such as on an eigenproblem."""


class Run(Protocol):
    """The engine as a solver sees it, bound to one matrix."""

    @property
    def matrix(self) -> Matrix: ...

    @property
    def memory(self) -> int:
        """The bytes that the solver may use."""

    def before_steps(self) -> "Run":
        """Return the same job, but with passes that read the values as they are stored."""

    def fits(self, demand: Demand) -> bool: ...

    def threads_within(self, each: int, held: int) -> int:
        """Return how many threads may share work outside a pass, if each takes `each` bytes."""

    def seconds(self, demand: Demand) -> float:
        """Return an estimate of the wall time of one pass."""

    def fold(self, title: str, pass_: Pass[State], demand: Demand) -> State: ...

    def write(self, title: str, transform: Transform, sink: Sink, demand: Demand) -> None: ...

    def peek(self, start: int, rows: int) -> Block:
        """Return a copy of up to `rows` samples from `start`, without running a pass."""
