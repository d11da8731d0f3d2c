"""What is done to decoded pixels, whichever library decoded them: turning, greying and resizing."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..._errors import InputError, require
from ..._numerics.blocks import equal_to
from ..._source.reading import AS_STORED, Conversion, Reading

_LUMA = np.array([0.299, 0.587, 0.114])  # as in Pillow's `convert("L")`
_ROWS = 32  # so many rows are blended at a time, which keeps the arrays of floats small


@dataclass(frozen=True)
class Decoding:
    """The options of a `Reading` that bear on each image. Unlike a `Reading`, it pickles."""

    conversion: Conversion = AS_STORED
    fill: float | None = None
    as_format_2: bool = False
    strict: bool = field(default=True, repr=False)

    @staticmethod
    def of(reading: Reading) -> "Decoding":
        return Decoding(reading.conversion, reading.fill, reading.as_format_2, reading.strict)


class Picture(NamedTuple):
    pixels: np.ndarray  # (y, x) or (y, x, channel)
    depth: np.dtype  # the pixels' type before they became floats in order to hold NaN


@cache
def pillow() -> Any:
    return require("PIL.Image", "images", "Reading images")


def check_pixels(name: str, count: int) -> None:
    if count > (pillow().MAX_IMAGE_PIXELS or count):
        raise oversized(name)


def oversized(name: str) -> InputError:
    return InputError(
        f"{name} is too large: an image may have {pillow().MAX_IMAGE_PIXELS:,} pixels. "
        "Make it smaller, or leave it out."
    )


def decoding_bytes(pixels: int, channels: int, itemsize: int) -> int:
    """Return the most bytes that decoding and converting one image takes.

    Pillow holds 4 bytes for each pixel in colour, and so does the decoder of a progressive JPEG.
    NumPy's copy is made in pieces, which are then joined.
    """
    return pixels * (8 + 4 * channels * itemsize)


def upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    """Return the pixels turned upright according to an EXIF orientation.

    Orientations 1 to 4 only mirror the axes, and 5 to 8 swap the axes first.
    """
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return pixels[:: -1 if down else 1, :: -1 if across else 1]


def on_grey(colours: np.ndarray, alpha: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Return colours (y, x, channel) as they look on a mid-grey ground.

    Black and white drawings both show on that ground. A single channel comes back as (y, x).
    """
    opaque, ground = 1, 0.5
    if alpha.dtype.kind in "iu":
        opaque = np.iinfo(alpha.dtype).max
        ground = opaque // 2
    # Some programs leave alpha at 0 throughout, although the picture is meant to be seen.
    is_unused = not alpha.any() and colours.min() < colours.max()
    if alpha.min() < opaque and not is_unused:
        colours = colours.copy()
        for start in range(0, len(alpha), _ROWS):
            rows, share = colours[start : start + _ROWS], alpha[start : start + _ROWS] / opaque
            share = share[..., None]
            blended = rows * (1 if premultiplied else share) + ground * (1 - share)
            rows[...] = as_type(blended, colours.dtype)
    return colours[..., 0] if colours.shape[2] == 1 else colours


def finished(pixels: np.ndarray, decoding: Decoding, missing: np.ndarray | None = None) -> Picture:
    """Turn missing pixels into NaN, and then convert the pixels.

    In the other order, resizing would blend a number such as −9999 into its neighbours. `missing`
    is a mask of the pixels' shape, or of (y, x) for all channels.
    """
    depth, masks = pixels.dtype, [] if missing is None else [missing]
    if decoding.fill is not None:
        masks.append(equal_to(pixels, decoding.fill))
    if masks:
        pixels = pixels.astype(np.result_type(depth, np.float32))
    for mask in masks:
        pixels[mask] = np.nan
    return Picture(convert(pixels, decoding.conversion), depth)


def convert(pixels: np.ndarray, conversion: Conversion) -> np.ndarray:
    """Make pixels grey and resize them, as `conversion` asks.

    The pixels are (y, x) or (y, x, channel). They may have any type, and the result keeps it.
    """
    if conversion.gray and pixels.shape[2:] == (3,):
        if pixels.dtype == np.uint8:
            pixels = np.asarray(pillow().fromarray(pixels).convert("L"))
        else:
            pixels = as_type(np.einsum("yxc,c->yx", pixels, _LUMA), pixels.dtype)
    if conversion.size in (None, pixels.shape[:2]):
        return pixels
    if pixels.ndim == 3:
        planes = [convert(plane, conversion) for plane in np.moveaxis(pixels, 2, 0)]
        return np.stack(planes, axis=2)
    fits = (each for each in ("u1", "i4") if np.can_cast(pixels.dtype, each))
    plane = pillow().fromarray(pixels.astype(next(fits, "f4"), copy=False))
    return as_type(resized(plane, conversion.size), pixels.dtype)


def resized(image: Any, size: tuple[int, int] | None) -> np.ndarray:
    return np.asarray(image.resize(size[::-1], pillow().Resampling.BILINEAR) if size else image)


def as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rounds = values.dtype.kind == "f" and dtype.kind != "f"
    return (np.rint(values) if rounds else values).astype(dtype, copy=False)
