"""Image files as a source, in which each still image and each frame of an animation is a sample."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from ..._axes import Auxiliary, Coordinate, texts
from ..._errors import InputError
from ..._source.file_labels import FILE, file_labels
from ..._source.open import open_unchecked
from ..._source.part import INDEX, NoSuchLabel, Part
from ..._source.reader import Reader
from ..._source.reading import TEXT_OPTIONS, Reading
from ..._source.source import Source
from ..._stores.files import File, versions
from ..._stores.read_errors import faults
from ..._workspace import Workspace
from .decode import decode_frame, open_image
from .encoded import Encoded
from .file_list import ImageFiles
from .pixels import Decoding, Picture
from .stack import DIMS, Images, Pictures

_PER_NAME = 64  # bytes that a file's name takes in memory, besides its characters


@dataclass(frozen=True)
class ImageReader(Reader):
    files: ImageFiles

    format = "images"
    has_whole_samples = True

    def source(self, item: Any, reading: Reading) -> Source:
        reading.refuse(["dataset", *TEXT_OPTIONS], "the data is images")
        pictures = _Stills(self.files)
        # Only the first file is opened, unless it is an animation. Then all may be.
        if not reading.as_format_2 and len(Encoded(self.files[0]).frames()) > 1:
            pictures = _Frames(self.files)
        matrix = Images(pictures, reading)
        part = _ImagePart(
            matrix.name, matrix.axes, pictures, conversion=reading.conversion, is_images=True
        )
        return Source.of(matrix, part)


@dataclass(frozen=True)
class FrameReader(Reader):
    """A TIFF file that is one sample among stacks, with the axes that their samples have."""

    file: File

    format = "TIFF"
    has_whole_samples = True

    def source(self, item: Any, reading: Reading) -> Source:
        return open_unchecked(self.file, replace(reading, sample_axes=(), columns=None))


class _Stills(Pictures):
    in_any_order = True

    def __init__(self, files: ImageFiles) -> None:
        self.files, self.name, self.places, self.file = files, files.name, files.places, files[0]
        self.resident = sum(map(len, files.names)) + _PER_NAME * len(files)

    def __len__(self) -> int:
        return len(self.files)

    def name_of(self, at: int) -> str:
        return self.files[at].name

    def decode(self, at: int, decoding: Decoding, workspace: Workspace) -> Picture:
        return Encoded(self.files[at]).decode(decoding)

    def work(self, decoding: Decoding) -> int:
        """Measure the first file, and also the longest if local images may differ in size."""
        files = self.files
        work = Encoded(files[0]).work(decoding)
        if decoding.conversion.size and not files[0].remote:
            with suppress(InputError, OSError):  # a faulty file is reported when it is read
                longest = max(range(len(files)), key=lambda at: os.stat(files[at].path).st_size)  # noqa: PTH116
                work = max(work, Encoded(files[longest]).work(decoding))
        return work

    def versions(self) -> Iterator[str]:
        names = self.files.names
        return map(" ".join, zip(names, versions(self.files.folder, names), strict=True))

    def index_labels(self) -> Sequence[str]:
        return self.files.file_labels()

    def folder_labels(self) -> Sequence[str]:
        return self._for_each_image(self.files.folder_labels())

    def file_labels(self) -> Sequence[str]:
        labels = file_labels(names := self.files.file_labels())
        return self._for_each_image([labels[name] for name in names])

    def _for_each_image(self, of_files: list[str]) -> list[str]:
        return of_files


class _Frames(_Stills):
    """The frames of some files in turn. Each frame is drawn over the one before it."""

    in_any_order = False

    def __init__(self, files: ImageFiles) -> None:
        super().__init__(files)
        self.frames = [Encoded(files[at]).frames() for at in range(len(files))]
        self.edges = list(accumulate(map(len, self.frames), initial=0))
        self.resident += 2 * _PER_NAME * len(files)

    def __len__(self) -> int:
        return self.edges[-1]

    def name_of(self, at: int) -> str:
        number = bisect_right(self.edges, at) - 1
        return f"Frame {at - self.edges[number]} of {self.files[number].name}"

    def decode(self, at: int, decoding: Decoding, workspace: Workspace) -> Picture:
        number = bisect_right(self.edges, at) - 1
        file, frames = self.files[number], self.frames[number]
        if frames == range(1):
            return Encoded(file).decode(decoding)
        with faults(self.name_of(at)):
            image = workspace.opened((self, number), partial(_animation, file))
            image.seek(frames[at - self.edges[number]])
            return decode_frame(image, decoding)

    def index_labels(self) -> Sequence[str]:
        names = zip(self.files.file_labels(), self.frames, strict=True)
        return [f"{name}#{at}" for name, frames in names for at in range(len(frames))]

    def _for_each_image(self, of_files: list[str]) -> list[str]:
        names = zip(of_files, self.frames, strict=True)
        return [name for name, frames in names for _ in frames]


@contextmanager
def _animation(file: File) -> Iterator[Any]:
    with Encoded(file).opened() as (stream, format_):
        yield open_image(stream, format_, file.name)


@dataclass(frozen=True, eq=False)
class _ImagePart(Part):
    """The labels of images, which are the names of their files and of their folders."""

    pictures: _Stills

    @property
    def files(self) -> Sequence[File]:
        is_even = 0 in self.axes.sample_axes and len(self.pictures) == len(self.pictures.files)
        return self.pictures.files if is_even else ()

    def stored_names(self) -> np.ndarray | None:
        return texts(self.pictures.index_labels()) if self.axes.sample_axes == (0,) else None

    def stored_labels(self, name: str) -> Auxiliary:
        own = self.pictures
        known = {INDEX: own.index_labels, "folder": own.folder_labels, FILE: own.file_labels}
        if name not in known or 0 not in self.axes.sample_axes:
            raise NoSuchLabel(
                f'The images {self.name} have no label "{name}". Each has its file\'s name as '
                '"index", and its folder\'s as "folder".'
            )
        return Auxiliary(DIMS[:1], Coordinate(texts(known[name]())))
