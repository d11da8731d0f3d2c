"""Pictures as one array of (image, y, x) or (image, y, x, channel), decoded on demand."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from math import prod
from threading import Event

import numpy as np

from ..._axes import Axes, Region
from ..._errors import InputError
from ..._parallel import on_threads
from ..._protocols import SAMPLES, Block, Matrix
from ..._source.reading import Reading, fold
from ..._stores.arrays.array import Array, Folded
from ..._stores.arrays.cache import Cache, has_room
from ..._stores.arrays.memory import Once
from ..._stores.arrays.strided import STAGE
from ..._stores.files import File
from ..._workspace import Workspace
from .pixels import Decoding, Picture, as_type

DIMS = "image", "y", "x", "channel"
# A worker limits its threads, so that the images being decoded take at most so many bytes.
_AT_ONCE = 2**25
# The seconds to open a file, and the seconds for each byte of memory that decoding takes.
_OPENING, _PER_BYTE = 2.5e-4, 4e-10


class Pictures(ABC):
    """A sequence of encoded pictures: files, the frames of animations, or the cells of a column."""

    name: str
    places: tuple[tuple[str, str], ...]
    file: File | None  # the first file, or None if only this process can reach the pictures
    resident = 0  # the bytes of memory that the sequence itself takes
    held = 0  # the bytes that a worker holds in order to reach the next picture

    in_any_order = False
    """Whether `decode` needs no workspace, so that a worker's threads can share the pictures."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name_of(self, at: int) -> str: ...

    @abstractmethod
    def decode(self, at: int, decoding: Decoding, workspace: Workspace) -> Picture: ...

    @abstractmethod
    def work(self, decoding: Decoding) -> int:
        """Estimate the bytes that decoding one picture takes."""

    @abstractmethod
    def versions(self) -> Iterator[str]:
        """Yield texts of which one changes whenever a picture does."""


class Images(Matrix):
    """A matrix of the pixels of pictures. The first picture sets the size and the mode."""

    def __init__(self, pictures: Pictures, reading: Reading) -> None:
        self.pictures, self.name, self.places = pictures, pictures.name, pictures.places
        decoding, count = Decoding.of(reading), len(pictures)
        with Workspace() as workspace:
            first, depth = pictures.decode(0, decoding, workspace)
        shape = count, *first.shape
        sample_axes = None if reading.one_sample_each else reading.sample_axes
        self.axes = fold(self.name, shape, sample_axes, DIMS[: len(shape)])
        self.shape, self.flattened = self.axes.flat_shape, self.axes.flattened
        # Each image is treated as one flat row if it is one sample. Otherwise a range of features
        # would be several boxes, and the image would be decoded for each.
        axes = Axes(self.shape) if self.axes.sample_axes == (0,) else self.axes
        # Decoded images are kept in scratch space. A model that is applied reads each only once.
        keep = not reading.fitted and count > 1 and has_room(count * first.nbytes)
        work, copies = pictures.work(decoding), 4 * first.nbytes
        self.decoding = (_OPENING + work * _PER_BYTE) * count / max(self.shape[SAMPLES], 1)
        array = _ImageArray(
            name=self.name,
            shape=axes.shape,
            dtype=first.dtype,
            file=pictures.file,
            chunks=None if keep else (1, *axes.shape[1:]),
            compressed=not keep,
            pictures=pictures,
            options=decoding,
            plane=first.shape,
            depth=depth,
            work=work + copies,
            cache=Once(partial(Cache, axes.shape, first.dtype)) if keep else None,
        )
        self._folded = Folded(array, axes)
        self.dtype, self.chunks = self._folded.dtype, self._folded.chunks
        self.compressed, self.decodes_once = array.compressed, keep
        self.resident, self.portable = pictures.resident, pictures.file is not None

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        return self._folded.read(samples, features, workspace)

    def footprint(self, axis: int, length: int) -> int:
        return self._folded.footprint(axis, length)

    def stamp(self) -> str:
        return self._folded.stamp()

    def locate(self, sample: int) -> tuple[str, int]:
        if 0 not in self.axes.sample_axes:
            return super().locate(sample)
        at, within = divmod(sample, self.shape[SAMPLES] // len(self.pictures))
        return self.pictures.name_of(at), within


@dataclass(frozen=True, kw_only=True, eq=False)
class _ImageArray(Array):
    pictures: Pictures
    options: Decoding
    plane: tuple[int, ...]  # the shape of one image
    depth: np.dtype
    work: int  # the bytes that decoding one image takes
    cache: Once[Cache] | None

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        threads = min(workspace.threads, self._most_threads)
        wanted, pixels = range(region[0].start, region[0].stop), partial(self._pixels, workspace)
        if self.cache:
            cache = self.cache()
            if not cache.holds(wanted):
                _share(wanted, threads, lambda some: cache.add(some, pixels))
            if cache.fill(region, out, workspace):
                return

        def decode(some: range) -> None:
            for at in some:
                out[at - wanted.start] = pixels(at).reshape(self.shape[1:])[region[1:]]

        _share(wanted, threads, decode)

    def scratch(self, size: int) -> int:
        return self._most_threads * self.work + self.pictures.held + (STAGE if self.cache else 0)

    def stamp(self) -> str:
        digest = sha256(repr((self.options, self.shape)).encode())
        for version in self.pictures.versions():
            digest.update(os.fsencode(f"{version}\n"))
        if self.cache:
            self.cache().follow(digest.hexdigest())
        return digest.hexdigest()

    @property
    def _most_threads(self) -> int:
        cores = (os.cpu_count() or 1) if self.pictures.in_any_order else 1
        return max(min(_AT_ONCE // self.work, cores, len(self.pictures)), 1)

    def _pixels(self, workspace: Workspace, at: int) -> np.ndarray:
        pixels, depth = self.pictures.decode(at, self.options, workspace)
        if self.options.conversion.gray and _are_8_and_16_bits(depth, self.depth):
            # White stays white.
            pixels, depth = pixels * (np.iinfo(self.depth).max / np.iinfo(depth).max), self.depth
        if (pixels.shape, depth) != (self.plane, self.depth):
            raise self._unlike(at, pixels.shape, depth)
        if pixels.dtype.kind == "f" != self.dtype.kind and np.isnan(pixels).any():
            raise InputError(
                f"{self.pictures.name_of(at)} has missing pixels, but {self.pictures.name_of(0)} "
                "declares no value for them. Give that value as `fill_value=`."
            )
        return as_type(pixels, self.dtype)

    def _unlike(self, at: int, shape: tuple[int, ...], depth: np.dtype) -> InputError:
        """Return the error for an image that differs from the first in size or mode.

        The message names every option that is needed to make the two alike.
        """
        height, width, *bands = self.plane
        options, remedy = [], "Save them in one mode"
        if shape[:2] != (height, width):
            options.append(f"`image_size=({height}, {width})`")
        if (shape[2:], depth) != (tuple(bands), self.depth):
            options.append("`gray=True`")
        has_grey = {*shape[2:], *bands} <= {3} or shape[2:] == tuple(bands)
        if has_grey and (depth == self.depth or _are_8_and_16_bits(depth, self.depth)):
            remedy = f"To make them alike, use {' and '.join(options)}"
        return InputError(
            f"{self.pictures.name_of(at)} is {_described(shape, depth)}, but "
            f"{self.pictures.name_of(0)} is {_described(self.plane, self.depth)}. {remedy}."
        )


def _described(shape: tuple[int, ...], dtype: np.dtype) -> str:
    mode = {(): "grey", (3,): "colour"}.get(shape[2:], f"{prod(shape[2:])} channels")
    return f"{shape[0]} × {shape[1]} pixels in {mode} ({dtype})"


def _are_8_and_16_bits(one: np.dtype, other: np.dtype) -> bool:
    return one != other and {one.name, other.name} == {"uint8", "uint16"}


def _share(items: range, threads: int, work: Callable[[range], None]) -> None:
    """Call `work` on a few items at a time, on several threads if there are enough."""
    if threads == 1 or len(items) < 2 * threads:
        work(items)
        return
    stopped, step = Event(), min(16, len(items) // (2 * threads))
    parts = iter([items[start : start + step] for start in range(0, len(items), step)])

    def take_parts(_: int) -> None:
        for part in parts:
            if not stopped.is_set():
                work(part)

    for future in on_threads(take_parts, range(threads), threads, stopped.set):
        future.result()
