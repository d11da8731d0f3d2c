"""Image files as one array of (image, y, x) or (image, y, x, channel), decoded on demand."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from io import BufferedReader, BytesIO
from math import prod
from threading import Event
from typing import IO, Any

import numpy as np

from ..._axes import Auxiliary, Axes, Coordinate, Region, texts
from ..._errors import InputError
from ..._parallel import on_threads
from ..._protocols import SAMPLES, Block, Matrix
from ..._source.part import INDEX, NoSuchLabel, Part
from ..._source.reader import Reader
from ..._source.reading import TEXT_OPTIONS, Conversion, Reading, SampleAxes, fold
from ..._source.source import Source
from ..._stores.arrays.array import Array, Folded
from ..._stores.arrays.cache import Cache, has_room
from ..._stores.arrays.memory import Once
from ..._stores.arrays.strided import STAGE
from ..._stores.files import File, versions
from ..._stores.read_errors import faults
from ..._workspace import Workspace
from . import decode as image
from . import tiff
from .file_list import ImageFiles

_DIMS = "image", "y", "x", "channel"
# A worker limits its threads, so that the images being decoded take at most so many bytes.
_AT_ONCE = 2**25
# The seconds to open a file, and the seconds for each byte of memory that decoding takes.
_OPENING, _PER_BYTE = 2.5e-4, 4e-10
_SHORT = 2**16  # bytes; a shorter file is read in one call
_PER_NAME = 64  # bytes that a file's name takes in memory, besides its characters


@dataclass(frozen=True)
class ImageReader(Reader):
    files: ImageFiles

    format = "images"
    has_whole_samples = True

    def source(self, item: Any, reading: Reading) -> Source:
        reading.refuse(["dataset", *TEXT_OPTIONS], "the data is images")
        sample_axes = None if reading.one_sample_each else reading.sample_axes
        # Applying a model reads each image only once, so the images are not worth caching.
        matrix = Images(self.files, reading.conversion, sample_axes, keep=not reading.fitted)
        part = _ImagePart(
            matrix.name, matrix.axes, self.files, conversion=reading.conversion, is_images=True
        )
        return Source.of(matrix, part)


@dataclass(frozen=True, eq=False)
class _ImagePart(Part):
    """The labels of images, which are the names of their files and of their folders."""

    files: ImageFiles

    def stored_names(self) -> np.ndarray | None:
        return texts(self.files.file_labels()) if self.axes.sample_axes == (0,) else None

    def stored_labels(self, name: str) -> Auxiliary:
        known = {INDEX: self.files.file_labels, "folder": self.files.folder_labels}
        if name not in known or 0 not in self.axes.sample_axes:
            raise NoSuchLabel(
                f'The images {self.name} have no label "{name}". Each has its file\'s name as '
                '"index", and its folder\'s as "folder".'
            )
        return Auxiliary(_DIMS[:1], Coordinate(texts(known[name]())))


class Images(Matrix):
    """A matrix of the pixels of image files. The first file sets the size and the mode."""

    def __init__(
        self, files: ImageFiles, conversion: Conversion, sample_axes: SampleAxes | None, keep: bool
    ) -> None:
        """With `keep`, decoded images are kept in scratch space, if there is room."""
        self.files, self.name, self.places = files, files.name, files.places
        first = _decode(files[0], conversion)
        shape = len(files), *first.shape
        self.axes = fold(self.name, shape, sample_axes, _DIMS[: len(shape)])
        self.shape, self.flattened = self.axes.flat_shape, self.axes.flattened
        # Each image is treated as one flat row if it is one sample. Otherwise a range of features
        # would be several boxes, and the image would be decoded for each.
        axes = Axes(self.shape) if self.axes.sample_axes == (0,) else self.axes
        keep = keep and len(files) > 1 and has_room(len(files) * first.nbytes)
        work, copies = _work(files, conversion), 4 * first.nbytes
        self.decoding = (_OPENING + work * _PER_BYTE) * len(files) / max(self.shape[SAMPLES], 1)
        array = _ImageArray(
            name=self.name,
            shape=axes.shape,
            dtype=first.dtype,
            file=files[0],
            chunks=None if keep else (1, *axes.shape[1:]),
            compressed=not keep,
            files=files,
            conversion=conversion,
            plane=first.shape,
            work=work + copies,
            cache=Once(partial(Cache, axes.shape, first.dtype)) if keep else None,
        )
        self._folded = Folded(array, axes)
        self.dtype, self.chunks = self._folded.dtype, self._folded.chunks
        self.compressed, self.decodes_once = array.compressed, keep
        self.resident = sum(map(len, files.names)) + _PER_NAME * len(files)

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        return self._folded.read(samples, features, workspace)

    def footprint(self, axis: int, length: int) -> int:
        return self._folded.footprint(axis, length)

    def stamp(self) -> str:
        return self._folded.stamp()

    def locate(self, sample: int) -> tuple[str, int]:
        if 0 not in self.axes.sample_axes:
            return super().locate(sample)
        at, within = divmod(sample, self.shape[SAMPLES] // len(self.files))
        return self.files[at].name, within


@dataclass(frozen=True, kw_only=True, eq=False)
class _ImageArray(Array):
    files: ImageFiles
    conversion: Conversion
    plane: tuple[int, ...]  # the shape of one image
    work: int  # the bytes that decoding one image takes
    cache: Once[Cache] | None

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        threads = min(workspace.threads, self._most_threads)
        wanted = range(region[0].start, region[0].stop)
        if self.cache:
            cache = self.cache()
            if not cache.holds(wanted):
                _share(wanted, threads, lambda some: cache.add(some, self._pixels))
            if cache.fill(region, out, workspace):
                return

        def decode(some: range) -> None:
            for at in some:
                out[at - wanted.start] = self._pixels(at).reshape(self.shape[1:])[region[1:]]

        _share(wanted, threads, decode)

    def scratch(self, size: int) -> int:
        return self._most_threads * self.work + (STAGE if self.cache else 0)

    def stamp(self) -> str:
        digest = sha256(repr((self.conversion, self.shape)).encode())
        names = self.files.names
        for name, version in zip(names, versions(self.files.folder, names), strict=True):
            digest.update(os.fsencode(f"{name} {version}\n"))
        if self.cache:
            self.cache().follow(digest.hexdigest())
        return digest.hexdigest()

    @property
    def _most_threads(self) -> int:
        return max(min(_AT_ONCE // self.work, os.cpu_count() or 1, len(self.files)), 1)

    def _pixels(self, at: int) -> np.ndarray:
        pixels = _decode(file := self.files[at], self.conversion)
        if pixels.dtype != self.dtype and self.conversion.gray:
            pixels = _in_depth(pixels, self.dtype)
        if (pixels.shape, pixels.dtype) != (self.plane, self.dtype):
            raise self._unlike(file, pixels)
        return pixels

    def _unlike(self, file: File, pixels: np.ndarray) -> InputError:
        """Return the error for an image that differs from the first in size or mode.

        The message names every option that is needed to make the two alike.
        """
        height, width, *bands = self.plane
        options, remedy = [], "Save them in one mode"
        if pixels.shape[:2] != (height, width):
            options.append(f"`image_size=({height}, {width})`")
        if (pixels.shape[2:], pixels.dtype) != (tuple(bands), self.dtype):
            options.append("`gray=True`")
        types = {pixels.dtype.name, self.dtype.name}
        has_grey = {*pixels.shape[2:], *bands} <= {3} or pixels.shape[2:] == tuple(bands)
        if has_grey and (len(types) == 1 or types == {"uint8", "uint16"}):
            remedy = f"To make them alike, use {' and '.join(options)}"
        return InputError(
            f"{file.name} is {_described(pixels.shape, pixels.dtype)}, but {self.files[0].name} is "
            f"{_described(self.plane, self.dtype)}. {remedy}."
        )


def _described(shape: tuple[int, ...], dtype: np.dtype) -> str:
    mode = {(): "grey", (3,): "colour"}.get(shape[2:], f"{prod(shape[2:])} channels")
    return f"{shape[0]} × {shape[1]} pixels in {mode} ({dtype})"


def _in_depth(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rescale pixels from 8 bits to 16 or from 16 to 8, so that white stays white."""
    if {pixels.dtype.name, dtype.name} != {"uint8", "uint16"}:
        return pixels
    return np.rint(pixels * (np.iinfo(dtype).max / np.iinfo(pixels.dtype).max)).astype(dtype)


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


@contextmanager
def _opened(file: File) -> Iterator[tuple[IO[bytes], str]]:
    """Open an image file, and yield its stream and the name of its format."""
    with faults(file.name):
        if not (format_ := image.image_format(start := file.start(_SHORT))):
            what = "not an image, or its start is damaged" if start else "empty"
            raise InputError(f"{file.name} is {what}. Copy it again, or leave it out.")
        if len(start) < _SHORT:
            yield BytesIO(start), format_
            return
        with file.open() as raw:
            yield raw if file.remote else BufferedReader(raw), format_  # type: ignore[type-var]


def _decode(file: File, conversion: Conversion) -> np.ndarray:
    with _opened(file) as (stream, format_):
        if format_ == "TIFF":
            return tiff.decode(stream, file.name, conversion)
        return image.decode(stream, format_, file.name, conversion)


def _work(files: ImageFiles, conversion: Conversion) -> int:
    """Estimate the bytes that decoding one image takes, from the header of the first file.

    If local images are resized, and so may differ in size, the largest file is measured too.
    """
    work = _measure(files[0])
    if conversion.size and not files[0].remote:
        with suppress(InputError, OSError):  # a faulty file is reported when it is read
            longest = max(range(len(files)), key=lambda at: os.stat(files[at].path).st_size)  # noqa: PTH116
            work = max(work, _measure(files[longest]))
    return work


def _measure(file: File) -> int:
    with _opened(file) as (stream, format_):
        if format_ == "TIFF":
            return tiff.measure(stream, file.name)
        header = image.open_image(stream, format_, file.name)
        return image.decoding_bytes(header.width * header.height, 3, 1)
