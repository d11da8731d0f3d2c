"""Estimates a job's time and the bytes that it reads and writes, without reading any data.

The rates are those of one core of a recent server, each measured on the operation that it names.
A pass adds its own arithmetic in its `Demand`. The same model ranks the solvers.

The time is meant to be right within a factor of 2 on a core as fast as AMD's Zen 4. It is too low
on a slower one. It also leaves out the listing of a Zarr input's files after each pass, which shows
whether they changed, and is slow if there are very many chunks.
"""

from dataclasses import astuple, dataclass
from math import ceil, log2

from .._protocols import FEATURES, SAMPLES, Demand, Matrix, View
from .plan import Capacity, Schedule

# These rates are in bytes a second, unless a comment says otherwise.
_COPY = 6e9  # copying out of the system's cache
_DECOMPRESS = 3e8  # decompressing gzip, with shuffled bytes
_DISK = 1e9  # reading the disk, for all the threads of one machine together
_STREAM = 2e8  # reading shared or object storage, for each thread of a cluster
_MOVE = 1e9  # filling new memory, merging states, and passing data through the driver
# A size in bytes. Smaller data is taken to be in the system's cache, and larger data never.
_CACHED = 16e9
_WRITE = 2e9  # writing into the system's cache
_ENCODE = {".zarr": 3e8, ".parquet": 3e8, ".csv": 1e7}  # encoding numbers in these formats
_HEADER = 68  # bytes of a checkpoint, beside its state

# These times are in seconds.
_SWEEP = 1e-9  # for each value in one sweep over a block; a pass makes one, and a step two
_SPARSE = 8  # a factor: a sparse block's value, with its index, takes this many times as long
_PARSE = 1e-7  # for each cell of text
_REQUEST, _OPENING = 1.5e-5, 1e-3  # for a read and for a file, with the GIL held
_START, _START_ON_DASK = 0.005, 0.5  # to start a pass


@dataclass(frozen=True)
class Price:
    seconds: float = 0.0
    """The wall time."""
    read: float = 0.0
    """The bytes read, counted after decompression."""
    written: float = 0.0
    """The bytes written, counted before they are compressed or turned into text."""
    checkpoint: float = 0.0
    """The most bytes that a checkpoint would hold."""

    def __add__(self, other: "Price") -> "Price":
        return Price(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Pricing:
    """Prices the parts of one job. `matrix` is `stored` after the steps."""

    stored: Matrix
    matrix: Matrix
    capacity: Capacity

    def opening(self) -> Price:
        """Price the work before the first pass, when the driver opens each file and parses text.

        Decoding that is done only once for the whole job is counted here too.
        """
        stored = self.stored
        is_text = bool(stored.places) and not (stored.portable or stored.resident)
        seconds = len(stored.places) * 2 * _OPENING + is_text * _values(stored) * _PARSE
        return Price(seconds + stored.decodes_once * _decoding(stored) / self.capacity.workers)

    def pass_(self, demand: Demand, schedule: Schedule, rows: int, spans: int) -> Price:
        """Price one pass over `rows` rows of the matrix, which are cut into `spans` spans."""
        stored, workers = self.stored, min(schedule.workers, spans)
        share = rows / max(self.matrix.shape[demand.axis], 1)
        size, asking = share * _bytes_read(stored, schedule), share * _asking(stored, schedule)
        reading = size / (_DECOMPRESS if stored.compressed else _COPY)
        reading += share * (_decoding(stored) * (not stored.decodes_once) + self._steps())
        working = share * _sweep(self.matrix) + rows * demand.seconds / schedule.threads
        # The states are made, and then merged in a tree.
        moved: float = demand.state * (1 + ceil(log2(workers)))
        if not stored.in_memory:  # the system maps the memory of each worker's first block
            moved += size / max(rows / schedule.block, 1)
        if self._on_dask:
            moved += size * (not stored.portable) + demand.held * (not demand.state)
        seconds = _START_ON_DASK + asking / workers if self._on_dask else _START + asking
        seconds += (reading + working) / workers + moved / _MOVE + demand.solving
        is_remote = bool(stored.places) and "://" in stored.places[0][0]
        if is_remote or (stored.stored_size > _CACHED and not stored.in_memory):
            seconds += size / self._bandwidth(workers)
        # Either the driver saves one checkpoint, or each span saves its own.
        saved = 1 if self._on_dask and not stored.portable else spans
        state = demand.state - (demand.per_thread or 0)
        return Price(seconds, size, checkpoint=saved * (_HEADER + state))

    def writing(self, size: float, suffix: str, workers: int) -> Price:
        """Price writing `size` bytes.

        All workers write Zarr at once, but other formats have one writer.
        """
        writers = workers if suffix == ".zarr" else 1
        seconds = size / (writers * _ENCODE.get(suffix, _WRITE))
        if self._on_dask and suffix != ".zarr":
            seconds += size / _MOVE
        seconds += size / self._bandwidth(writers)  # an output is flushed before it is named
        return Price(seconds, written=size)

    @property
    def _on_dask(self) -> bool:
        return self.capacity.slot is not None

    def _bandwidth(self, workers: int) -> float:
        return max(_DISK, workers * _STREAM) if self._on_dask else _DISK

    def _steps(self) -> float:
        """Return the core-seconds that the steps take in one pass."""
        view, seconds = self.matrix, _decoding(self.matrix) - _decoding(self.stored)
        while view is not self.stored and isinstance(view, View):
            view, seconds = view.matrix, seconds + 2 * _sweep(view)
        return seconds


def of_merging(read: int, solving: float, written: int) -> Price:
    """Price a fit to stored moments, which makes no pass over data."""
    return Price((read + written) / _MOVE + solving, read, written)


def _values(matrix: Matrix) -> int:
    n, d = matrix.shape
    return n * d if matrix.nonzeros is None else matrix.nonzeros


def _decoding(matrix: Matrix) -> float:
    return matrix.decoding * matrix.shape[SAMPLES]


def _sweep(matrix: Matrix) -> float:
    return _SWEEP * _values(matrix) * (1 if matrix.nonzeros is None else _SPARSE)


def _bytes_read(matrix: Matrix, schedule: Schedule) -> float:
    """Return the bytes that one pass reads.

    Only dense, uncompressed data can skip what is not selected. Otherwise a chunk is read whole,
    for each block that needs a part of it.
    """
    axis, size = schedule.axis, matrix.stored_size
    if matrix.nonzeros is None and not matrix.compressed:
        return min(size, _values(matrix) * matrix.dtype.itemsize)
    return size * max(ceil(min(matrix.chunks[axis], matrix.shape[axis]) / schedule.block), 1)


def _asking(matrix: Matrix, schedule: Schedule) -> float:
    """Return the seconds that a pass spends on opening files and on the overhead of each read."""
    axis = schedule.axis
    blocks = requests = ceil(matrix.shape[axis] / schedule.block)
    if matrix.nonzeros is None and not matrix.gathers and matrix.chunks[axis] > 1 and blocks > 1:
        # A block that cuts across the order of the storage is fetched in many pieces. A range of a
        # grid's points is a box of whole lines, and a part of a line at each end.
        boxes = 3 if matrix.flattened[axis] else 1
        requests *= ceil(matrix.shape[1 - axis] / matrix.chunks[1 - axis]) * boxes
    openings = len(matrix.places) * (blocks if axis == FEATURES else 1)
    return requests * _REQUEST + openings * _OPENING
