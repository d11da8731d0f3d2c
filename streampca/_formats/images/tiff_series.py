"""Finding the arrays of a TIFF file, and the pages of each in this file and in those it names."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np

from ..._errors import Doubt, InputError
from ..._stores.files import File
from ..._stores.read_errors import faults
from ..._text import counted
from .ome import OmeFile, overstates_planes
from .tiff_page import OpenTiff

OWN_PAGES = {"is_ome": False, "is_mmstack": False, "is_ndtiff": False}
"""The flags that make tifffile ignore metadata that may refer to other files."""


class Places(NamedTuple):
    """Where the pages of a series are. With these, no worker needs to walk a file's pages."""

    headers: np.ndarray | None = None
    """Each page has a row with its file's number, its header's offset and its own number."""
    spans: np.ndarray | None = None
    """The offset and the length of each strip, as (page, 2, strip), if the pages share a header."""
    masks: np.ndarray | None = None
    """The headers of the pages that say which pixels of the series are missing."""


@dataclass(frozen=True)
class Series:
    """An array of pages that are alike."""

    name: str
    shape: tuple[int, ...]
    axes: str
    opened: OpenTiff
    key: Any  # the header of a page in `opened`, which stands for all the pages
    files: tuple[File, ...]
    places: Callable[[bool], Places]  # its argument asks for each page's own header
    offset: int | None = None  # where the values begin, if they are plain bytes in one run
    mask: Any = None  # the header of the first page's mask

    @property
    def outer(self) -> int:
        """The count of leading axes that run over pages, and not within a page."""
        sizes = accumulate(reversed(self.shape), int.__mul__)
        inner = next(count for count, size in enumerate(sizes, 1) if size >= self.key.size)
        return len(self.shape) - inner

    @property
    def count(self) -> int:
        return prod(self.shape) // self.key.size


def series_of(
    stream: IO[bytes], file: File, as_format_2: bool
) -> tuple[list[Series], tuple[str, ...]]:
    """Return the arrays of a file, and warnings about them.

    If the metadata does not account for the pages, they form a plain stack, with a `Doubt`.
    """
    opened = OpenTiff(stream, file.name)
    ome = None if as_format_2 else OmeFile.of(opened, file)
    if not (ome and ome.is_linked) and not overstates_planes(opened.tiff):
        found = _listed(opened)
        if _is_appended(found):
            return own_series(stream, file, as_format_2, is_shaped=False), ()
        if not any(map(_is_partial, found)):
            return _described(opened, file, found, as_format_2), ()
    laid_out = _ome_series(opened, ome) if ome else ""
    if not isinstance(laid_out, str):
        return laid_out
    doubt = Doubt(
        f"{file.name}: {laid_out}, so its own pages can only be read as a plain stack, in which "
        "channels and slices count as samples. Keep all the files of a recording in one folder, "
        "under their own names."
    )
    return own_series(stream, file, as_format_2, is_shaped=False), (doubt,) if ome else ()


def own_series(stream: IO[bytes], file: File, as_format_2: bool, **flags: bool) -> list[Series]:
    """Return the arrays of a file, without heeding metadata that may refer to other files."""
    opened = OpenTiff(stream, file.name, **OWN_PAGES, **flags)
    return _described(opened, file, _listed(opened), as_format_2)


def _listed(opened: OpenTiff) -> list[Any]:
    """Return tifffile's series without thumbnails and overviews. Raise if the file is truncated."""
    tiff = opened.tiff
    found = [each for each in tiff.series if not each.keyframe.is_reduced] or tiff.series
    planes = sum(each.size // prod(each.keyframe.shaped[1:]) for each in found)
    stated = tiff.imagej_metadata.get("images", 1) if tiff.is_imagej else 1
    _check_end(opened)
    if not found or (planes < stated and found[0].kind != "imagej"):
        raise _lacking_pages(opened.name)
    return found


def _check_end(opened: OpenTiff) -> None:
    """Raise unless the last page points to no further page. tifffile only logs such a fault.

    For ScanImage, tifffile computes the pages' offsets and never reaches the last pointer.
    """
    tiff = opened.tiff
    file, width = tiff.filehandle, tiff.tiff.offsetsize
    file.seek(tiff.pages.next_page_offset or file.size)
    if file.read(width) != bytes(width) and not tiff.is_scanimage:
        raise _lacking_pages(opened.name)


def _lacking_pages(name: str) -> InputError:
    return InputError(f"{name} is truncated: it lacks some of its pages. Copy or make it again.")


def _is_partial(series: Any) -> bool:
    may_lack = series.kind in ("ome", "mmstack", "ndtiff")
    return series.is_multifile or (may_lack and any(page is None for page in series))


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


def _described(opened: OpenTiff, file: File, found: list[Any], as_format_2: bool) -> list[Series]:
    """Describe tifffile's series. A series of masks is not an array, but goes with its pictures."""
    pictures = [each for each in found if as_format_2 or not each.keyframe.is_mask] or found
    masks = {_extent(each): each for each in found if all(each is not it for it in pictures)}
    return [
        Series(
            each.name,
            each.shape,
            each.axes,
            opened,
            each.keyframe,
            (file,),
            partial(_places, opened, each, mask),
            each.dataoffset,
            None if mask is None else mask.keyframe,
        )
        for each in pictures
        for mask in [masks.get(_extent(each))]
    ]


def _extent(series: Any) -> tuple[int, int, int]:
    page = series.keyframe
    return series.size // max(page.size, 1), page.imagelength, page.imagewidth


def _places(opened: OpenTiff, series: Any, mask: Any, own_headers: bool) -> Places:
    key, count = series.keyframe, _extent(series)[0]
    masks = None if mask is None else _headers(list(mask))
    # Without metadata that makes them one array, pages may each have their own orientation.
    own_headers = own_headers or key.jpegtables or series.kind in ("generic", "uniform")
    if series.dataoffset:
        opened.check_size(series.dataoffset + series.nbytes)
        if not own_headers:  # the pages after the first may have no header
            steps = np.multiply.outer(key.nbytes * np.arange(count), [[1], [0]])
            return Places(spans=_spans([key]) + steps, masks=masks)
    if len(pages := list(series)) < count:
        raise _lacking_pages(opened.name)
    opened.check_size(int((spans := _spans(pages)).sum(axis=1).max()))
    return Places(_headers(pages), None, masks) if own_headers else Places(None, spans, masks)


def _spans(pages: list[Any]) -> np.ndarray:
    return np.array([(page.dataoffsets, page.databytecounts) for page in pages], np.int64)


def _headers(pages: list[Any]) -> np.ndarray:
    return np.array([(0, page.offset, page.treeindex[0]) for page in pages], np.int64)


def _ome_series(opened: OpenTiff, ome: OmeFile) -> tuple[list[Series], tuple[str, ...]] | str:
    """Return the images that have planes in a file, with warnings, or else say what is wrong."""
    located = ome.located()
    if ome.lacks_companion or not all(file and file.is_file() for file in located.values()):
        return "its OME metadata names a file that is not in its folder"
    files = {name: file for name, file in located.items() if file}
    offsets = {name: _header_offsets(file) for name, file in files.items()}
    numbers = {name: number for number, name in enumerate(files)}
    found, warnings = [], list[str]()
    for image in ome.images:
        written = image.written({name: len(offsets[name]) for name in image.files})
        shape, planes = written or ([], [])
        own = [at for at, (name, _) in enumerate(planes) if files[name] == ome.file]
        if not own:
            break
        headers = np.array([(numbers[name], offsets[name][page], page) for name, page in planes])
        key = opened.header_at(*headers[own[0], 1:].tolist())
        kept = [axis for axis, length in enumerate(image.shape) if length > 1]
        axes = "".join(image.axes[axis] for axis in kept) + key.axes
        whole, places = (*(shape[axis] for axis in kept), *key.shape), Places(headers)
        where = tuple(files.values()), partial(_known, places)
        found.append(Series(image.name, whole, axes, opened, key, *where))
        if rest := len(planes) - prod(shape):
            warnings.append(
                f"{ome.file.name}: the recording stopped within a step along {axes[0]}, "
                f"of which {counted(rest, 'plane')} had been written. That step is left out."
            )
    if not found or len(found) < len(ome.images):
        return "it holds only some of the planes that its metadata describes"
    return found, tuple(warnings)


def _known(places: Places, own_headers: bool) -> Places:
    return places


def _header_offsets(file: File) -> list[int]:
    with faults(file.name), file.open() as stream:
        opened = OpenTiff(stream, file.name, **OWN_PAGES)
        _check_end(opened)
        return [page.offset for page in opened.tiff.pages]
