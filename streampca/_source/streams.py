"""An iterable of blocks of samples, which can be read only once."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from .._axes import Axes
from .._engine.resources import Resources
from .._errors import Doubt, InputError, Said, heed
from .._numerics.blocks import dense
from .._privacy import without_folders
from .._protocols import Matrix
from .._stores.arrays.memory import InMemory
from .._stores.spool import spool
from .._workspace import Workspace
from .align import is_transposed
from .copied_labels import LabelCopier, Needed, copied_features
from .identity import Identity
from .items import MANY, whole_samples_doubt
from .join import common_attrs
from .open import open_source
from .part import Part
from .reading import Reading
from .samples import Samples
from .source import Source

_NAME = "the iterable"
_BATCH = 2**26  # bytes


def is_stream(data: Any) -> bool:
    if hasattr(data, "shape") or hasattr(data, "__array__"):
        return False
    whole = str, bytes, os.PathLike, list, tuple, range, Mapping
    return isinstance(data, Iterable) and not isinstance(data, whole)


def blocks_of(stream: Iterable[Any], strict: bool) -> Iterator[Any]:
    """Yield the blocks of an iterable, and refuse one that has none. Of `(x, y)`, yield only x."""
    number = -1
    for number, item in enumerate(stream):
        x, *others = item if isinstance(item, tuple | list) and item else [None]
        shape = getattr(x, "shape", ())
        if shape and any(y is x or _is_target(y, x) for y in others):
            item = x
        elif not number and shape[1:] and [getattr(y, "shape", ()) for y in others] == [shape]:
            doubt = Doubt(
                "The iterable yields pairs of arrays of one shape. If they are (x, y), give "
                "(x for x, y in loader); if both hold samples, yield them one after the other."
            )
            heed([doubt], strict)
        yield item
    if number < 0:
        raise InputError("The iterable gave no blocks of samples. Was it already used up?")


def _is_target(y: Any, x: Any) -> bool:
    """Return whether y labels the samples in x, rather than holding more samples like them."""
    if not hasattr(y, "shape"):  # a class, a name, a list of them, or a dictionary
        return not (isinstance(y, list | tuple) and y and np.shape(y[0]) == tuple(x.shape[1:]))
    ours, theirs = tuple(x.shape), tuple(y.shape)
    return len(theirs) != len(ours) or (theirs[:1] == ours[:1] and theirs[1:] != ours[1:])


def refuse_checkpoint(resources: Resources) -> None:
    if resources.checkpoint is not None:
        raise InputError(
            "An iterable cannot be read again, so it cannot resume. Leave out `checkpoint=`."
        )


class Stream:
    """Opened blocks, regrouped into batches that are large enough to be worth a pass.

    The blocks are gone once they are read, so the labels that are `needed` later are copied.
    """

    def __init__(
        self, blocks: Iterator[Source], resources: Resources, needed: Needed | None = None
    ) -> None:
        like = next(blocks)
        self._features, self._attrs = copied_features(like.features), like.attrs
        self._warnings = tuple(without_folders(it, like.matrix.places) for it in like.warnings)
        self._strict, self._fill_value = like.strict, like.fill_value
        self._labels = LabelCopier(_NAME, needed) if needed else None
        self._rest = self._regrouped(like, blocks, _batch_rows(like.n_features, resources))
        self.first = next(self._rest)

    @staticmethod
    def of(
        iterable: Iterable[Any], reading: Reading, resources: Resources, needed: Needed | None
    ) -> "Stream":
        """Open each block as `reading` says. `rows` is left out, since it counts across blocks."""
        blocks = blocks_of(iterable, reading.strict)
        return Stream(_opened(blocks, reading.before_rows), resources, needed)

    def batches(self) -> Iterator[Source]:
        """Yield at least one batch, without sample labels. Each is valid only until the next."""
        return chain([self.first], self._rest)

    def spooled(self) -> Source:
        """Copy all the batches to scratch space, for work that must read them more than once."""
        whole = self._source(spool(map(_values, self.batches()), _NAME))
        return replace(whole, samples=self._labels.samples()) if self._labels else whole

    def _regrouped(self, first: Source, others: Iterator[Source], rows: int) -> Iterator[Source]:
        """Yield batches of `rows` samples.

        Blocks are copied, as a generator may reuse its buffer.
        """
        d, like, said = first.n_features, first.identity(), Said()
        said.new(first.warnings, first.name)  # the job gives these
        values, filled = np.empty((rows, d), first.dtype), 0
        with Workspace() as workspace:
            for number, block in enumerate(chain([first], others)):
                if number:
                    block = _in_order_of(like, block, number)
                    like = block.completing(like)
                heed(said.new(block.warnings, block.name), block.strict)
                matrix, start = block.matrix, 0
                self._attrs = common_attrs([self._attrs, block.attrs])
                if self._labels:
                    self._labels.add(block.samples)
                if not np.can_cast(matrix.dtype, values.dtype):
                    values = values.astype(np.result_type(matrix.dtype, values.dtype))
                while start < matrix.shape[0]:
                    if filled == rows:
                        yield self._source(_Batch(values, _NAME))
                        filled = 0
                    stop = matrix.block_end(0, start, rows - filled)
                    piece = matrix.read(slice(start, stop), slice(0, d), workspace)
                    values[filled : filled + stop - start] = dense(piece)
                    start, filled = stop, filled + stop - start
                workspace.close_files()  # the iterable may now delete or rewrite the block's file
        yield self._source(_Batch(values[:filled], _NAME))

    def _source(self, matrix: Matrix) -> Source:
        dims = self._features.grid.dims and ("sample",)
        samples = Samples.of(Part(_NAME, Axes(matrix.shape[:1], (0,), dims)))
        source = Source(matrix, samples, self._features, (0,), self._attrs, self._warnings)
        return replace(source, strict=self._strict, fill_value=self._fill_value)


def _values(batch: Source) -> np.ndarray:
    n, d = batch.matrix.shape
    return batch.matrix.read(slice(0, n), slice(0, d), Workspace()).reshape(batch.shape)


class _Batch(InMemory):
    def stamp(self) -> str:
        return ""  # a batch is never read again, so its checksum would be wasted


def full_batch(like: Matrix, resources: Resources) -> Matrix:
    """Return a stand-in for the longest batch that a stream gives under this budget."""
    shape = _batch_rows(like.shape[1], resources), like.shape[1]
    return _Batch(np.broadcast_to(np.zeros((), like.dtype), shape), _NAME)


def _batch_rows(d: int, resources: Resources) -> int:
    return max(min(_BATCH, resources.budget // 4) // (8 * max(d, 1)), 1)


def _opened(blocks: Iterator[Any], reading: Reading) -> Iterator[Source]:
    first, few = None, list[Source]()
    for number, block in enumerate(blocks):
        source = open_source(block, reading)
        if source.ndim < 2:
            raise InputError(
                f"Block {number} of the iterable has shape {source.shape}. Each block must be "
                "samples × features: give a single sample the shape (1, features), or say "
                "`sample_axes=()`."
            )
        first = first or source.axes
        if is_transposed(first, source.axes) and not isinstance(block, Source):
            source = open_source(block, replace(reading, sample_axes=first.sample_dims))
        if (
            reading.sample_axes is None
            and not isinstance(block, Source)
            and len(few) == number < MANY
        ):
            doubts = whole_samples_doubt([source, *few], "The blocks of the iterable", True)
            heed(doubts, source.strict)
            if not doubts:  # only the axes are kept, so that the block can be freed
                few.append(Source.bare(_Batch(np.empty((0, 0), source.dtype), _NAME), source.axes))
        yield source


def _in_order_of(like: Identity, block: Source, number: int) -> Source:
    name, found = f"Block {number} of the iterable", block.match_to(like)
    if not found or len(block.feature_shape) != len(like.grid.shape):
        raise InputError(
            f"{name} has samples of shape {block.feature_shape}, but those before it have "
            f"{like.grid.shape}."
        )
    return block.arranged(like, found, name, "the first")
