"""Reading TIFF with tifffile: a stack as a tree of its series, and a single page as an image."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np

from ..._axes import Region
from ..._errors import InputError, require
from ..._source.reading import AS_STORED, Conversion
from ..._stores.arrays.array import Array
from ..._stores.arrays.chunks import Index, fill_from_chunks
from ..._stores.arrays.strided import Strided, dense_strides
from ..._stores.detect import Probe
from ..._stores.files import File
from ..._stores.read_errors import changed, faults, truncated
from ..._stores.tree import Node, Tree
from ..._workspace import Workspace
from . import decode as image

# These flags make tifffile ignore metadata that may refer to other files.
_OWN_PAGES = {"is_ome": False, "is_mmstack": False, "is_ndtiff": False}
_FEW_PLANES = 2**18  # tifffile can list so many missing planes quickly
_GREY, _RGB, _PALETTE = 1, 2, 3  # photometric interpretations
_YCBCR, _JPEG = 6, 7  # a YCbCr page with JPEG compression is decoded to RGB


def _open(stream: IO[bytes], name: str, **flags: bool) -> Any:
    stream.seek(0)
    library = require("tifffile", "images", f"Reading {name}")
    return library.TiffFile(stream, name=os.path.basename(name), **flags)  # noqa: PTH119 (or a URL)


def _series_in(tiff: Any, name: str) -> list[Any]:
    """Return a file's series without its thumbnails, and raise if the file is truncated.

    tifffile only logs that a file is truncated, and returns the pages that are left.
    """
    series = [each for each in tiff.series if not each.keyframe.is_reduced] or tiff.series
    file, width = tiff.filehandle, tiff.tiff.offsetsize
    file.seek(tiff.pages.next_page_offset or file.size)
    # The last page should point to no further page. For ScanImage, tifffile computes the pages'
    # offsets and never reaches the last pointer.
    ends = file.read(width) == bytes(width) or tiff.is_scanimage
    planes = sum(each.size // prod(each.keyframe.shaped[1:]) for each in series)
    stated = tiff.imagej_metadata.get("images", 1) if tiff.is_imagej else 1
    if not ends or (planes < stated and series[0].kind != "imagej") or not series:
        raise _lacking_pages(name)
    return series


def _lacking_pages(name: str) -> InputError:
    return InputError(f"{name} is truncated: it lacks some of its pages. Copy or make it again.")


def _is_one_page(series: list[Any]) -> bool:
    return len(series) == 1 and series[0].size == series[0].keyframe.size


def page_axes(file: File) -> str | None:
    """Return the axes of a file's only page, or None if the file has several pages.

    "S" stands for the channels of colour, and "C" for other bands.
    """
    with faults(file.name), file.open() as stream:
        series = _series_in(_open(stream, file.name, **_OWN_PAGES), file.name)
        if not _is_one_page(series):
            return None
        page = series[0].keyframe
        return page.axes.replace("S", "C") if page.photometric == _GREY else page.axes


def measure(stream: IO[bytes], name: str) -> int:
    """Return the bytes of memory that `decode` takes for this file."""
    return _decoding_bytes(_open(stream, name, **_OWN_PAGES).pages.first)


def decode(stream: IO[bytes], name: str, conversion: Conversion) -> np.ndarray:
    """Return the pixels of a file of one page, in the form that `image.decode` returns."""
    tiff = _open(stream, name, **_OWN_PAGES)
    if not _is_one_page(series := _series_in(tiff, name)):
        raise InputError(
            f"{name} is a stack of pages, among files of one image each. Read it on its own."
        )
    page = series[0].keyframe
    _check_page(page, name)
    _check_size(name, tiff, _spans([page]))
    # ImageJ's palette only tints the values for display.
    plain = page.photometric in (_GREY, _RGB) or (page.photometric == _PALETTE and tiff.is_imagej)
    if (not plain and page.bitspersample <= 8) or page.bitspersample == 1:
        stream.seek(0)
        return image.decode(stream, "TIFF", name, conversion)
    pixels = _without_alpha(_channels_last(page, page.asarray(maxworkers=1)), page)
    return image.convert(image.upright(pixels, page.tags.valueof("Orientation")), conversion)


def _check_page(page: Any, name: str) -> None:
    """Refuse a page that is too large to be decoded safely while the memory budget is unknown.

    Four channels count as one pixel, as they do in Pillow. A tile may be larger than its page.
    """
    pixels = page.imagelength * page.imagewidth * page.imagedepth
    image.check_pixels(name, max(pixels, page.size // 4, prod(page.chunks) // 4))


def _channels_last(page: Any, pixels: np.ndarray) -> np.ndarray:
    return np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels


def _without_alpha(pixels: np.ndarray, page: Any) -> np.ndarray:
    if _is_colour(page):
        return pixels[..., :3]
    return pixels[..., 0] if page.samplesperpixel == 2 and any(page.extrasamples) else pixels


def _is_colour(page: Any) -> bool:
    return page.photometric == _RGB or (page.photometric, page.compression) == (_YCBCR, _JPEG)


def _decoding_bytes(page: Any) -> int:
    # A tile may be larger than its page.
    pixels = max(page.size, prod(page.chunks)) // page.samplesperpixel
    return image.decoding_bytes(pixels, page.samplesperpixel, page.dtype.itemsize)


def _spans(pages: list[Any]) -> np.ndarray:
    """Return the offset and length of each strip or tile, in an array of (page, 2, strip)."""
    return np.array([(page.dataoffsets, page.databytecounts) for page in pages], np.int64)


def _check_size(name: str, tiff: Any, spans: np.ndarray) -> None:
    if (size := tiff.filehandle.size) < (needed := int(spans.sum(axis=1).max())):
        raise truncated(name, size, needed)


class TiffTree(Tree):
    """A TIFF file as a tree of its series.

    A single series is the root itself. Several are members of the root, under their names or, if
    those are missing or repeated, under their numbers.
    """

    format = "TIFF"

    def __init__(self, probe: Probe) -> None:
        self.file, self._stream, name = probe.file, probe.stream, probe.file.name
        self._warnings: tuple[str, ...] = ()
        self.conversion = AS_STORED
        """The resizing and the conversion to grey that are applied to each page."""
        self._tiff = _open(probe.stream, name)
        series = [] if _overstates_planes(self._tiff) else _series_in(self._tiff, name)
        if not series or any(each.is_multifile or _lacks_pages(each) for each in series):
            self._warnings = (
                f"{name} holds only some of the pages that its metadata describes, and they are "
                "read as a plain stack. If the rest are in other files, give those too.",
            )
        if self._warnings or _is_appended(series):
            self._tiff = _open(probe.stream, name, is_shaped=False, **_OWN_PAGES)
            series = _series_in(self._tiff, name)
        if self._tiff.is_ome or self._tiff.is_imagej:
            self.format = "OME-TIFF" if self._tiff.is_ome else "ImageJ TIFF"
        names = [each.name.replace("/", "_") for each in series]
        if not all(names) or len({*names}) < len(names):
            names = list(map(str, range(len(series))))
        self._series = dict(zip(names if series[1:] else [""], series, strict=True))

    def node(self, name: str) -> Node | None:
        if (series := self._series.get(name)) is None:
            return None
        page, shape, axes = series.keyframe, series.shape, series.axes
        stored, outer = page.compression, _outer_axes(series)
        if self.conversion:
            plane = _converted_shape(page, self.conversion)
            shape, axes = shape[:outer] + plane, axes[:outer] + "YXS"[: len(plane)]
        chunks = None if self._offset(series) else (1,) * outer + shape[outer:]
        codec = getattr(stored, "name", str(stored)).lower() if stored != 1 else None
        # tifffile calls every axis that it does not know "Q".
        dims = (f"{axis}{axes[:at].count(axis) or ''}" for at, axis in enumerate(axes))
        return Node(name, self._provenance(), shape, series.dtype, chunks, codec, tuple(dims))

    def children(self, name: str) -> list[str]:
        return [] if name or "" in self._series else list(self._series)

    def values(self, node: Node) -> np.ndarray:
        return self.read_whole(node, self._series[node.name].asarray)

    def array(self, node: Node) -> Array:
        series, name = self._series[node.name], self.file.label(node.name)
        self._stream.seek(0)
        common: dict[str, Any] = {"name": name, "shape": node.shape, "file": self.file}
        common |= {"dataset": node.name, "warnings": self._warnings}
        if offset := self._offset(series):
            header = 0, self._stream.read(16)
            _check_size(name, self._tiff, np.array([[offset, series.nbytes]]))
            dtype = series.dtype.newbyteorder(self._tiff.byteorder)
            strides = dense_strides(node.shape, dtype.itemsize)
            return Strided(**common, dtype=dtype, offset=offset, strides=strides, header=header)
        page, count = series.keyframe, series.size // series.keyframe.size
        if series.dataoffset:  # the pages after the first may have no header of their own
            _check_size(name, self._tiff, np.array([[series.dataoffset, series.nbytes]]))
            first = _spans([page])
            spans = first + np.multiply.outer(page.nbytes * np.arange(count), [[1], [0]])
        else:
            spans = _spans(list(series))
        if len(spans) < count:
            raise _lacking_pages(name)
        _check_size(name, self._tiff, spans)
        return Pages(
            **common,
            dtype=series.dtype,
            chunks=node.chunks,
            compressed=True,
            resident=spans.nbytes,
            key=page.index,
            spans=spans,
            conversion=self.conversion,
            work=_decoding_bytes(page),
        )

    def _provenance(self) -> dict[str, str]:
        """Return the attributes that streampca records in the stacks that it writes."""
        info = str((self._tiff.imagej_metadata or {}).get("Info", ""))
        return dict(re.findall(r"^(streampca_\w+) = (.*)$", info, re.MULTILINE))

    def _offset(self, series: Any) -> int | None:
        """Return the offset of a series that can be read as raw bytes, and otherwise None."""
        return None if self.conversion else series.dataoffset


def _overstates_planes(tiff: Any) -> bool:
    """Return whether OME metadata describes far more planes than the file has pages.

    This must be checked before asking for the series, because tifffile then makes a list with an
    entry for each missing page.
    """
    try:
        elements = list(ElementTree.fromstring(tiff.ome_metadata or "").iter())
    except ElementTree.ParseError:  # there is no metadata, or tifffile will ignore it too
        return False
    images = [
        [abs(int(each.get(f"Size{axis}", 1))) for axis in "TZCYX"]
        for each in elements
        if each.tag.endswith("Pixels")
    ]
    counted = sum(abs(int(each.get("PlaneCount", each.get("NumPlanes", 0)))) for each in elements)

    def misses_many(page: Any) -> bool:
        """Return whether too many pages would be missing, if all were like this one."""
        planes = sum(t * z * c * max(1, y * x // page.size) for t, z, c, y, x in images)
        excess = max(planes // page.samplesperpixel, counted) - _FEW_PLANES
        return excess > 0 and excess > len(tiff.pages)

    # Every page is tried, since the first may be a thumbnail.
    return all(misses_many(page.keyframe) for page in tiff.pages)


def _lacks_pages(series: Any) -> bool:
    return series.kind == "ome" and any(page is None for page in series)


def _is_appended(series: list[Any]) -> bool:
    """Return whether the series are really one stack that was written frame by frame.

    tifffile starts a new series at each call that writes, as when frames are saved in a loop.
    """
    first = series[0].keyframe
    return len(series) > 1 and all(
        (each.kind, each.name, each.axes.removeprefix("Q")) == ("shaped", "", first.axes)
        and (each.keyframe.shape, each.dtype) == (first.shape, first.dtype)
        for each in series
    )


def _outer_axes(series: Any) -> int:
    """Return the count of leading axes that run over pages, and not within a page."""
    sizes = accumulate(reversed(series.shape), int.__mul__)
    inner = next(count for count, size in enumerate(sizes, 1) if size >= series.keyframe.size)
    return len(series.shape) - inner


def _converted_shape(page: Any, conversion: Conversion) -> tuple[int, ...]:
    """Return the shape of a page after conversion.

    The channels that remain are found by converting a single pixel.
    """
    sides = zip(page.axes, page.shape, strict=True)
    pixel = np.zeros([length if axis == "S" else 1 for axis, length in sides], page.dtype)
    channels = _converted(page, pixel, conversion).shape[2:]
    return *(conversion.size or (page.imagelength, page.imagewidth)), *channels


def _converted(page: Any, pixels: np.ndarray, conversion: Conversion) -> np.ndarray:
    if not conversion:
        return pixels
    return image.convert(_without_alpha(_channels_last(page, pixels), page), conversion)


@dataclass(frozen=True, kw_only=True, eq=False)
class Pages(Array):
    """A TIFF series that is decoded page by page, so that each page is a chunk.

    The pages' offsets are kept in `spans`. Otherwise each worker would read every page's header.
    """

    key: int  # the number of the page whose header describes all the pages
    spans: np.ndarray
    conversion: Conversion
    work: int  # the bytes that decoding a page takes

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        key, frame_of = workspace.opened(self, self._open)

        def decode(index: Index, chunk: np.ndarray) -> None:
            assert self.chunks
            grid = [length // side for length, side in zip(self.shape, self.chunks, strict=True)]
            at = int(np.ravel_multi_index(index, grid))
            offsets, lengths = map(tuple, self.spans[at].tolist())
            frame = frame_of(
                key.parent, at, keyframe=key, dataoffsets=offsets, databytecounts=lengths
            )
            with faults(f"Page {at} of {self.name}"):
                pixels = frame.asarray(maxworkers=1)
            chunk[...] = _converted(key, pixels, self.conversion).reshape(chunk.shape)

        fill_from_chunks(self, decode, region, out, workspace)

    def scratch(self, size: int) -> int:
        return self.work + prod(self.chunks or ()) * self.dtype.itemsize

    def stamp(self) -> str:
        assert self.file
        return f"{self.file.stamp()} {self.conversion}"

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        from tifffile import TiffFrame

        assert self.file
        with self.file.open() as stream:
            tiff = _open(stream, self.name)
            _check_size(self.name, tiff, self.spans)
            if (key := tiff.pages[self.key].aspage()).dtype != self.dtype:
                raise changed(self.name)
            yield key, TiffFrame
