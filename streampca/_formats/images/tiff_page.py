"""What the values of one TIFF page mean. Every page is read here, whether alone or in a stack.

tifffile decodes pages of measurements, which keep their type and all their bands. Pillow decodes
pages whose values only encode a picture: one bit, a palette, inks, YCbCr or L*a*b*.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import isnan, prod
from typing import IO, Any

import numpy as np

from ..._errors import InputError, require
from ..._numerics.blocks import equal_to
from ..._stores.read_errors import truncated
from . import decode
from .pixels import Decoding, Picture, decoding_bytes, finished, on_grey, upright

# The photometric interpretations of TIFF 6.0
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_JPEG = 7  # a YCbCr page with this compression is decoded to RGB by tifffile
_PREMULTIPLIED, _ALPHA = 1, 2  # kinds of extra sample
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113


class OpenTiff:
    """A TIFF file that is open in tifffile, and in Pillow too once a page needs that."""

    def __init__(self, stream: IO[bytes], name: str, **flags: bool) -> None:
        stream.seek(0)
        self.stream, self.name = stream, name
        self.library = require("tifffile", "images", f"Reading {name}")
        # The name may be a URL.
        self.tiff = self.library.TiffFile(stream, name=os.path.basename(name), **flags)  # noqa: PTH119

    @cached_property
    def in_pillow(self) -> Any:
        return decode.open_image(self.stream, "TIFF", self.name)

    def header_at(self, offset: int, number: int) -> Any:
        """Return the page whose header is at this offset, without walking the pages before it."""
        self.tiff.filehandle.seek(offset)
        return self.library.TiffPage(self.tiff, number)

    def check_size(self, needed: int) -> None:
        if (size := self.tiff.filehandle.size) < needed:
            raise truncated(self.name, size, needed)

    def stored(self, frame: Any) -> np.ndarray:
        """Return the values of a page or a frame as tifffile decodes them, with the bands last."""
        self.check_size(max(map(sum, zip(frame.dataoffsets, frame.databytecounts, strict=False))))
        values = frame.asarray(maxworkers=1)
        return np.moveaxis(values, 0, -1) if frame.keyframe.axes == "SYX" else values


@dataclass(frozen=True)
class Page:
    header: Any  # tifffile's TiffPage
    name: str
    decoding: Decoding
    is_masked: bool = False  # whether another page says which pixels are missing

    def read(self, file: OpenTiff, frame: Any = None, mask: Any = None) -> Picture:
        """Decode the page. `frame` gives the data of another page that shares this header."""
        stored = shown = None
        if self.no_data is not None and self.header.dtype.kind == "f":
            # tifffile fills absent tiles with this, but takes the lowest float32 for 0.
            self.header.nodata = self.no_data
        if not self.by_pillow or self.no_data is not None:
            stored = file.stored(frame or self.header)
        valid = None if mask is None else file.stored(mask)
        if self.by_pillow:
            if self.header.is_subifd:
                raise ValueError("its picture is in a SubIFD, which Pillow does not reach")
            file.in_pillow.seek(self.header.index)
            shown = decode.decode_frame(file.in_pillow, Decoding()).pixels
        return self._meant(stored, valid, shown)

    def form(self) -> tuple[tuple[int, ...], np.dtype]:
        """Return the shape and the type that `read` gives, which are found from a single pixel."""
        header = self.header
        bands = (header.samplesperpixel,) if "S" in header.axes else ()
        colours = () if header.photometric in (_WHITE_IS_ZERO, _GREY) else (3,)
        pixel = self._meant(
            np.zeros((1, 1, *bands), header.dtype),
            np.ones((1, 1), bool) if self.is_masked else None,
            np.zeros((1, 1, *colours), np.uint8) if self.by_pillow else None,
        ).pixels
        if header.imagedepth > 1:
            return header.shape, pixel.dtype
        sides = (header.imagelength, header.imagewidth)[:: -1 if self._orientation > 4 else 1]
        return (*(self.decoding.conversion.size or sides), *pixel.shape[2:]), pixel.dtype

    @property
    def work(self) -> int:
        """The bytes of memory that `read` takes. A tile may be larger than its page."""
        header = self.header
        pixels = max(header.size, prod(header.chunks)) // header.samplesperpixel
        widens = self.is_masked or self._scales or {self.no_data, self.decoding.fill} != {None}
        itemsize = max(header.dtype.itemsize, 4 if widens else 1)
        return decoding_bytes(pixels, 4 if self.by_pillow else header.samplesperpixel, itemsize)

    @property
    def is_plain(self) -> bool:
        """Whether the stored values are the data, apart from any that equal `no_data`."""
        changes = self.by_pillow or self._is_inverted or self._orientation > 1 or self._scales
        return not (changes or self.is_masked or self.decoding.conversion)

    @cached_property
    def by_pillow(self) -> bool:
        header = self.header
        if self.decoding.as_format_2 or header.dtype.str[1:] not in ("b1", "u1"):
            return False
        if header.photometric in (_WHITE_IS_ZERO, _GREY):
            return (header.bitspersample, header.samplesperpixel) == (1, 1) and not self._is_array
        if header.photometric == _PALETTE:
            return not self._is_only_tinted
        encodings = (_CMYK, 4), (_YCBCR, 3), (_LAB, 3)
        return (header.photometric, header.samplesperpixel) in encodings and not self._is_rgb

    @cached_property
    def no_data(self) -> float | None:
        """The value that a GeoTIFF declares to be missing, in this page or else in its first."""
        if self.decoding.as_format_2:
            return None
        first = self.header.parent.pages.first.tags.valueof(_GDAL_NODATA, "")
        with suppress(ValueError):
            number = float(self._tag(_GDAL_NODATA, first).replace(",", "."))
            return None if isnan(number) else number
        return None

    def _meant(
        self, stored: np.ndarray | None, valid: np.ndarray | None, shown: np.ndarray | None
    ) -> Picture:
        """Make the picture from tifffile's values, its mask, and Pillow's upright pixels."""
        header, turn = self.header, self._orientation
        missing: Any = None
        if header.imagedepth > 1 and not self.is_plain:
            raise InputError(f"{self.name} has a volume in each page. Save it as a plain stack.")
        if stored is not None and self.no_data is not None:
            missing = equal_to(stored, self.no_data)
        if valid is not None:  # transposed, a mask of (y, x) broadcasts over the bands
            missing = valid == 0 if missing is None else (missing.T | (valid == 0).T).T
        if shown is None:
            assert stored is not None
            shown = upright(self._colours(self._measured(stored)), turn)
        if missing is not None:
            if missing.shape[2:] not in ((), shown.shape[2:]):
                missing = missing[..., : self._colour_count].any(axis=2)
            missing = upright(missing, turn)
        return finished(shown, self.decoding, missing)

    def _measured(self, stored: np.ndarray) -> np.ndarray:
        if self._is_inverted:
            stored = stored.copy()
            grey = stored if stored.ndim == 2 else stored[..., 0]
            grey[...] = 2**self.header.bitspersample - 1 - grey
        if self._scales:
            dtype = np.result_type(stored.dtype, np.float32)
            return stored * np.array(self._scales[0], dtype) + np.array(self._scales[1], dtype)
        return stored

    def _colours(self, bands: np.ndarray) -> np.ndarray:
        """Return the bands that are converted: all of them, unless a grey picture is asked for."""
        header, extras, count = self.header, self.header.extrasamples, self._colour_count
        if self.decoding.as_format_2 and self.decoding.conversion:
            return self._format_2_colours(bands)
        if not self.decoding.conversion.gray or header.samplesperpixel == 1:
            return bands
        has_alpha = any(kind in (_PREMULTIPLIED, _ALPHA) for kind in extras[:1])
        is_grey = header.photometric in (_WHITE_IS_ZERO, _GREY)
        if not self._is_rgb and not (is_grey and header.samplesperpixel == count + has_alpha):
            raise InputError(
                f"`gray=` does not apply: the {header.samplesperpixel} bands of {self.name} are "
                "not red, green and blue. Leave it out."
            )
        if has_alpha:
            return on_grey(bands[..., :count], bands[..., count], extras[0] == _PREMULTIPLIED)
        return bands[..., :count]

    def _format_2_colours(self, bands: np.ndarray) -> np.ndarray:
        if self._is_rgb:
            return bands[..., :3]
        has_alpha = self.header.samplesperpixel == 2 and any(self.header.extrasamples)
        return bands[..., 0] if has_alpha else bands

    def alone_as_format_2(self, file: OpenTiff) -> Picture:
        """Decode a file of one page as the releases that stored formats 1 and 2 did."""
        header = self.header
        plain = _GREY, _RGB, *([_PALETTE] if file.tiff.is_imagej else [])
        if header.bitspersample == 1 or (
            header.photometric not in plain and header.bitspersample <= 8
        ):
            return decode.decode_frame(file.in_pillow, self.decoding)
        pixels = self._format_2_colours(file.stored(header))
        return finished(upright(pixels, header.tags.valueof("Orientation")), self.decoding)

    def _tag(self, code: int | str, default: Any) -> Any:
        return default if self.decoding.as_format_2 else self.header.tags.valueof(code, default)

    @cached_property
    def _orientation(self) -> int:
        return turn if (turn := self._tag("Orientation", 1)) in range(1, 9) else 1

    @cached_property
    def _scales(self) -> tuple[list[float], list[float]] | None:
        """The scale and the offset of each band, if GDAL has recorded any."""
        count = self.header.samplesperpixel
        found = {"scale": [1.0] * count, "offset": [0.0] * count}
        item = r'<Item [^>]*sample="(\d+)"[^>]*role="(scale|offset)"[^>]*>([^<]+)<'
        for band, role, number in re.findall(item, self._tag(_GDAL_METADATA, "")):
            found[role][int(band)] = float(number)
        scales, offsets = found.values()
        return None if {*scales} == {1} and not any(offsets) else (scales, offsets)

    @property
    def _is_rgb(self) -> bool:
        header = self.header
        is_jpeg = (header.photometric, header.compression) == (_YCBCR, _JPEG)
        return header.photometric == _RGB or is_jpeg

    @property
    def _colour_count(self) -> int:
        """The count of bands that make the colour. GDAL marks RGB of 16 bits as three of grey."""
        return 3 if self._is_rgb or self.header.samplesperpixel == 3 else 1

    @property
    def _is_inverted(self) -> bool:
        inverts = self.header.photometric == _WHITE_IS_ZERO and self.header.dtype.kind == "u"
        return inverts and not self._is_only_tinted and not self.decoding.as_format_2

    @property
    def _is_only_tinted(self) -> bool:
        """Whether a program of microscopy wrote the file, so that colours are only for display."""
        first = self.header.parent.pages.first
        return bool(first.is_imagej or first.is_ome or first.is_lsm or first.is_stk)

    @property
    def _is_array(self) -> bool:
        """Whether tifffile saved an array. By default it marks booleans as white-is-zero."""
        return bool(self.header.parent.pages.first.is_shaped)
