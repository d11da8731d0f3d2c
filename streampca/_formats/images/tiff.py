"""Reading TIFF: a file as a tree of its series, and a file of one page as an image."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np

from ..._axes import Region
from ..._errors import Doubt, InputError, refuse_doubts
from ..._source.convention import Convention, Meaning
from ..._source.reading import Reading
from ..._stores.arrays.array import Array
from ..._stores.arrays.chunks import Index, fill_from_chunks
from ..._stores.arrays.strided import Strided, dense_strides
from ..._stores.detect import Probe
from ..._stores.files import File
from ..._stores.read_errors import faults
from ..._stores.tree import Node, Tree
from ..._workspace import Workspace
from .ome import OmeFile
from .pixels import Decoding, Picture, check_pixels
from .tiff_page import OpenTiff, Page
from .tiff_series import OWN_PAGES, Places, Series, own_series, series_of

_SHELVES = 4  # A worker keeps a few files open on each of these, since channels take turns.


class Outline(NamedTuple):
    """What a TIFF file holds, as far as that decides how a folder of them is read."""

    is_one_page: bool
    channels: int  # the count of pages if they differ only by channel, and otherwise 0
    linked: list[File]  # the other files of its OME set
    warnings: tuple[str, ...]


def outline(file: File, as_format_2: bool) -> Outline:
    with faults(file.name), file.open() as stream:
        if as_format_2:
            found, warnings = own_series(stream, file, as_format_2), tuple[str, ...]()
        else:
            found, warnings = series_of(stream, file, as_format_2)
        first, *others = found
        is_one_page = not others and first.count == 1 and first.key.imagedepth == 1
        channels = first.count if not others and first.axes[: first.outer] in ("", "C") else 0
        linked = [each for each in first.files if each != file]
        return Outline(is_one_page, channels, linked, warnings)


def measure(stream: IO[bytes], file: File, decoding: Decoding) -> int:
    """Return the bytes of memory that `decode` takes for this file."""
    return _page(own_series(stream, file, decoding.as_format_2)[0], file.name, decoding).work


def decode(stream: IO[bytes], file: File, decoding: Decoding, follows_links: bool) -> Picture:
    """Return the picture in a file that is expected to hold one page."""
    series, *others = own_series(stream, file, decoding.as_format_2)
    name, key, opened = file.name, series.key, series.opened
    if others or series.count > 1:
        raise InputError(
            f"{name} is a stack of pages, among files of one image each. Read it on its own."
        )
    checks_links = follows_links and decoding.strict and not decoding.as_format_2
    if checks_links and OmeFile.of(opened, file).is_in_a_set:
        doubt = f"{name} is one plane of an OME set, among files of one image each."
        refuse_doubts([Doubt(f"{doubt} Read the set on its own.")], strict=True)
    # The budget is not yet known. Four channels count as one pixel, as they do in Pillow, and a
    # tile may be larger than its page.
    check_pixels(name, max(key.size // min(key.samplesperpixel, 4), prod(key.chunks) // 4))
    page = _page(series, name, decoding)
    if decoding.as_format_2:
        return page.alone_as_format_2(opened)
    return page.read(opened, mask=series.mask)


def _page(series: Series, name: str, decoding: Decoding) -> Page:
    return Page(series.key, name, decoding, series.mask is not None)


class TiffTree(Tree):
    """A TIFF file as a tree of its series.

    A single series is the root itself. Several are members of the root, under their names or, if
    those are missing or repeated, under their numbers.
    """

    def __init__(self, probe: Probe) -> None:
        self.file, self._stream = probe.file, probe.stream
        self.has_images, self.reading = True, Reading()
        self._opened = OpenTiff(probe.stream, probe.file.name, **OWN_PAGES)
        first = self._opened.tiff.pages.first
        self.format = "OME-TIFF" if first.is_ome else "ImageJ TIFF" if first.is_imagej else "TIFF"

    def follow(self, reading: Reading) -> None:
        self.reading = reading

    @cached_property
    def _found(self) -> tuple[dict[str, Series], tuple[str, ...]]:
        """The series by name, and the warnings. They depend on `reading`, which is set later."""
        series, warnings = series_of(self._stream, self.file, self.reading.as_format_2)
        names = [each.name.replace("/", "_") for each in series]
        if not all(names) or len({*names}) < len(names):
            names = list(map(str, range(len(series))))
        return dict(zip(names if series[1:] else [""], series, strict=True)), warnings

    def node(self, name: str) -> Node | None:
        if (series := self._found[0].get(name)) is None:
            return None
        page, key, outer = self._page(series), series.key, series.outer
        shape, axes, dtype, chunks = series.shape, series.axes, key.dtype, None
        attrs: dict[str, Any] = self._provenance()
        if not (series.offset and page.is_plain):
            plane, dtype = page.form()
            letters = "YXS"[: len(plane)]
            if _keeps_planes(page):
                plane, letters = (plane[2], *plane[:2]), "SYX"
            if plane != key.shape or self.reading.conversion:
                shape, axes = shape[:outer] + plane, axes[:outer] + letters
            chunks = (1,) * outer + shape[outer:]
        elif page.no_data is not None:
            attrs["_FillValue"] = page.no_data
        stored = key.compression
        codec = getattr(stored, "name", str(stored)).lower() if stored != 1 else None
        # tifffile calls every axis that it does not know "Q".
        dims = (f"{axis}{axes[:at].count(axis) or ''}" for at, axis in enumerate(axes))
        return Node(name, attrs, shape, dtype, chunks, codec, tuple(dims))

    def children(self, name: str) -> list[str]:
        return [] if name or "" in self._found[0] else list(self._found[0])

    def other_files(self) -> Iterable[File]:
        return OmeFile.of(self._opened, self.file).others()

    def array(self, node: Node) -> Array:
        series, name = self._found[0][node.name], self.file.label(node.name)
        assert node.dtype is not None
        common: dict[str, Any] = {"name": name, "shape": node.shape, "file": self.file}
        common |= {"dataset": node.name, "warnings": self._found[1]}
        if series.offset and not node.chunks:
            self._opened.check_size(series.offset + prod(node.shape) * node.dtype.itemsize)
            self._stream.seek(0)
            return Strided(
                **common,
                dtype=node.dtype.newbyteorder(self._opened.tiff.byteorder),
                offset=series.offset,
                strides=dense_strides(node.shape, node.dtype.itemsize),
                header=(0, self._stream.read(16)),
            )
        page = self._page(series)
        places = series.places(page.by_pillow)
        return Pages(
            **common,
            dtype=node.dtype,
            chunks=node.chunks,
            compressed=True,
            resident=sum(each.nbytes for each in places if each is not None),
            files=series.files,
            pages=places,
            key=series.key.index,
            plane=page.form()[0],
            options=page.decoding,
            keeps_planes=_keeps_planes(page),
            by_pillow=page.by_pillow,
            work=page.work,
        )

    def _page(self, series: Series) -> Page:
        return _page(series, self.file.name, Decoding.of(self.reading))

    def _provenance(self) -> dict[str, str]:
        """Return the attributes that streampca records in the stacks that it writes."""
        info = str((self._opened.tiff.imagej_metadata or {}).get("Info", ""))
        return dict(re.findall(r"^(streampca_\w+) = (.*)$", info, re.MULTILINE))


def _keeps_planes(page: Page) -> bool:
    """Return whether the bands come before Y and X, as they do in the array that tifffile gives."""
    return page.header.axes == "SYX" and not page.by_pillow and not page.decoding.conversion


class TiffAxes(Convention):
    """The samples of a TIFF stack are its times. Channels are features if it has another axis."""

    def refined(self, meaning: Meaning) -> Meaning:
        dims = meaning.node.dims or ()
        if meaning.sample_axes is not None or "Y" not in dims:
            return meaning
        outer = dims[: dims.index("Y")]
        others = (dim for dim in outer if dim not in ("C", "S"))
        return replace(meaning, sample_axes="T" if "T" in outer else next(others, None))


@dataclass(frozen=True, kw_only=True, eq=False)
class Pages(Array):
    """A TIFF series that is decoded page by page, so that each page is a chunk."""

    files: tuple[File, ...]
    pages: Places
    key: int  # the number of the page whose header describes those that have none of their own
    plane: tuple[int, ...]  # the shape of a decoded page, with its bands last
    options: Decoding
    keeps_planes: bool
    by_pillow: bool
    work: int  # the bytes that decoding a page takes

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        assert self.chunks
        grid = [length // side for length, side in zip(self.shape, self.chunks, strict=True)]

        def decode(index: Index, chunk: np.ndarray) -> None:
            pixels = self._pixels(int(np.ravel_multi_index(index, grid)), workspace)
            pixels = np.moveaxis(pixels, 2, 0) if self.keeps_planes else pixels
            chunk[...] = pixels.reshape(chunk.shape)

        fill_from_chunks(self, decode, region, out, workspace)

    def scratch(self, size: int) -> int:
        return self.work + prod(self.chunks or ()) * self.dtype.itemsize

    def stamp(self) -> str:
        versions = sha256(" ".join(file.stamp() for file in self.files).encode())
        return f"{versions.hexdigest()} {self.options}"

    @property
    def places(self) -> tuple[tuple[str, str], ...]:
        return tuple((file.place, self.dataset) for file in self.files)

    def _pixels(self, at: int, workspace: Workspace) -> np.ndarray:
        headers, spans, masks = self.pages
        number, offset, index = (0, 0, at) if headers is None else headers[at].tolist()
        file, shelf = self.files[number], workspace.part(("TIFF", number % _SHELVES))
        name = f"Page {index} of {file.name}"
        with faults(name):
            opened, key = shelf.opened((self, number), partial(self._open, file))
            mask = None if masks is None else opened.header_at(*masks[at, 1:].tolist())
            if spans is None:
                page, frame = Page(opened.header_at(offset, index), name, self.options), None
            else:
                offsets, lengths = map(tuple, spans[at].tolist())
                data = {"dataoffsets": offsets, "databytecounts": lengths}
                page = key
                frame = opened.library.TiffFrame(opened.tiff, at, keyframe=key.header, **data)
            pixels = page.read(opened, frame, mask).pixels
        widens = self.dtype.kind == "f" and np.can_cast(pixels.dtype, self.dtype)
        if pixels.shape != self.plane or not (widens or pixels.dtype == self.dtype):
            raise InputError(
                f"{name} has the shape {pixels.shape} ({pixels.dtype}), but {self.name} was opened "
                f"with pages of {self.plane} ({self.dtype}). Save all the pages in one way."
            )
        return pixels

    @contextmanager
    def _open(self, file: File) -> Iterator[tuple[OpenTiff, Any]]:
        """Open a file, and yield it with the page whose header the others share, if they do."""
        with ExitStack() as stack:
            stream = stack.enter_context(file.open())
            if file.remote and self.by_pillow:  # Pillow would fetch the whole file for each page
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                stream = copy
            opened, key = OpenTiff(stream, file.name, **OWN_PAGES), None
            if self.pages.spans is not None:
                key = Page(opened.tiff.pages[self.key].aspage(), self.name, self.options)
            yield opened, key
