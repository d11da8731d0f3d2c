"""Decoding one image file to pixels that are upright, grey or RGB, and converted as asked.

Pillow decodes and converts. It has no mode for colour of more than 8 bits, so such an image is kept
as a NumPy array throughout. TIFF is decoded in `tiff.py`.
"""

from functools import cache
from math import inf
from os import SEEK_END
from typing import IO, Any

import numpy as np

from ..._errors import InputError, require
from ..._format_table import IMAGES
from ..._source.reading import Conversion

HEAD = 32
"""The count of bytes at the start of a file that identify an image's format."""

_FEW_PIXELS = 2**22  # so few pixels take little memory, and are allowed in a file of any size
# The most pixels that one byte can encode, for formats whose decoders pad a file that is cut short.
_DENSEST = {"JPEG": 512, "GIF": 4096}
_ORIENTATION = 0x0112  # the EXIF tag
_LUMA = np.array([0.299, 0.587, 0.114])  # as in Pillow's `convert("L")`


@cache
def pillow() -> Any:
    return require("PIL.Image", "images", "Reading images")


def image_format(head: bytes) -> str | None:
    found = IMAGES.signatures.match(head)
    return found.lastgroup if found else None


def open_image(stream: IO[bytes], format_: str, name: str) -> Any:
    """Open an image with Pillow and check its size. Only the header is read."""
    library = pillow()
    try:
        image = library.open(stream, formats=[format_])
    except (library.DecompressionBombError, library.DecompressionBombWarning):
        raise _oversized(name) from None
    except library.UnidentifiedImageError:
        raise ValueError(f"its {format_} header is cut short or not valid") from None
    check_pixels(name, pixels := image.width * image.height)
    if pixels > _FEW_PIXELS + _DENSEST.get(format_, inf) * stream.seek(0, SEEK_END):
        raise ValueError(f"it is too short for {image.height:,} × {image.width:,} pixels")
    return image


def check_pixels(name: str, count: int) -> None:
    if count > (pillow().MAX_IMAGE_PIXELS or count):
        raise _oversized(name)


def _oversized(name: str) -> InputError:
    return InputError(
        f"{name} is too large: an image may have {pillow().MAX_IMAGE_PIXELS:,} pixels. "
        "Make it smaller, or leave it out."
    )


def decode(stream: IO[bytes], format_: str, name: str, conversion: Conversion) -> np.ndarray:
    """Return an image's pixels, shaped (y, x) or (y, x, 3). An animation gives its first frame."""
    image = open_image(stream, format_, name)
    if format_ == "PNG" and image.tile[0][3] in ("RGB;16B", "RGBA;16B", "LA;16B"):
        stream.seek(0)  # Pillow would keep only the high byte of each value
        pixels = require("imagecodecs", "images", f"Reading {name}").png_decode(stream.read())
        pixels = pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., 0]
        return convert(upright(pixels, image.getexif().get(_ORIENTATION)), conversion)
    image.load()
    orientation = image.getexif().get(_ORIENTATION, 1)
    if image.mode.startswith(("I", "F")):
        # This is grey of more than 8 bits, which `convert("L")` would clip at 255.
        pixels = np.asarray(image)
        deep = pixels.astype(np.uint16) if image.mode != "F" else pixels
        return convert(upright(deep, orientation), conversion)
    # Alpha is dropped, and Pillow would warn about that.
    image.info.pop("transparency", None)
    mode = "L" if conversion.gray or image.mode in ("1", "L", "LA") else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    if orientation != 1:
        return convert(upright(np.asarray(image), orientation), conversion)
    return _resized(image, conversion.size)


def upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    """Return the pixels turned upright according to an EXIF orientation.

    Orientations 1 to 4 only mirror the axes, and 5 to 8 swap the axes first.
    """
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return pixels[:: -1 if down else 1, :: -1 if across else 1]


def convert(pixels: np.ndarray, conversion: Conversion) -> np.ndarray:
    """Make pixels grey and resize them, as `conversion` asks.

    The pixels are (y, x) or (y, x, channel). They may have any type, and the result keeps it.
    """
    if conversion.gray and pixels.shape[2:] == (3,):
        if pixels.dtype == np.uint8:
            pixels = np.asarray(pillow().fromarray(pixels).convert("L"))
        else:
            pixels = _as_type(np.einsum("yxc,c->yx", pixels, _LUMA), pixels.dtype)
    if conversion.size in (None, pixels.shape[:2]):
        return pixels
    if pixels.ndim == 3:
        planes = [convert(plane, conversion) for plane in np.moveaxis(pixels, 2, 0)]
        return np.stack(planes, axis=2)
    fits = (each for each in ("u1", "i4") if np.can_cast(pixels.dtype, each))
    plane = pillow().fromarray(pixels.astype(next(fits, "f4"), copy=False))
    return _as_type(_resized(plane, conversion.size), pixels.dtype)


def decoding_bytes(pixels: int, channels: int, itemsize: int) -> int:
    """Return the most bytes that decoding and converting one image takes.

    Pillow holds 4 bytes for each pixel in colour, and so does the decoder of a progressive JPEG.
    NumPy's copy is made in pieces, which are then joined.
    """
    return pixels * (8 + 4 * channels * itemsize)


def _resized(image: Any, size: tuple[int, int] | None) -> np.ndarray:
    return np.asarray(image.resize(size[::-1], pillow().Resampling.BILINEAR) if size else image)


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rounds = values.dtype.kind == "f" and dtype.kind != "f"
    return (np.rint(values) if rounds else values).astype(dtype, copy=False)
