"""Decoding an image with Pillow, to pixels that are upright, grey or RGB, and converted as asked.

Pillow has no mode for colour of more than 8 bits, so such an image is decoded in another way and is
kept as a NumPy array throughout. The pages of a TIFF file come here through `tiff_page.py`.
"""

import re
from io import BytesIO
from math import inf
from os import SEEK_END
from typing import IO, Any

import numpy as np

from ..._errors import Doubt, InputError, heed, require
from ..._format_table import IMAGES
from .pixels import (
    Decoding,
    Picture,
    check_pixels,
    decoding_bytes,
    finished,
    on_grey,
    oversized,
    pillow,
    resized,
    upright,
)

HEAD = 32
"""The count of bytes at the start of a file that identify an image's format."""

ANIMATED = "GIF", "PNG", "WEBP", "AVIF"
"""The formats that can hold an animation. Any further pictures in a JPEG only go with the first."""

_FEW_PIXELS = 2**22  # so few pixels take little memory, and are allowed in a file of any size
# The most pixels that one byte can encode, for formats whose decoders pad a file that is cut short.
_DENSEST = {"JPEG": 512, "GIF": 4096}
_ORIENTATION = 0x0112  # the EXIF tag
_BIT_DEPTH = re.compile(rb"(?s)\xffO\xffQ.{38}(.)")  # in the SIZ marker of a JPEG 2000 codestream


def image_format(head: bytes) -> str | None:
    found = IMAGES.signatures.match(head)
    return found.lastgroup if found else None


def open_image(stream: IO[bytes], format_: str, name: str) -> Any:
    """Open an image with Pillow and check its size. Only the header is read."""
    library = pillow()
    try:
        image = library.open(stream, formats=[format_])
    except (library.DecompressionBombError, library.DecompressionBombWarning):
        raise oversized(name) from None
    except library.UnidentifiedImageError:
        raise ValueError(f"its {format_} header is cut short or not valid") from None
    check_pixels(name, pixels := image.width * image.height)
    if pixels > _FEW_PIXELS + _DENSEST.get(format_, inf) * stream.seek(0, SEEK_END):
        raise ValueError(f"it is too short for {image.height:,} × {image.width:,} pixels")
    return image


def frames(image: Any, name: str) -> range:
    """Return the numbers of an image's frames, of which a still image has one."""
    if not _is_animated(image):
        return range(1)
    if _is_deep_png(image):
        raise InputError(f"{name} is an animation in colour of 16 bits. Save it as a TIFF stack.")
    # An animated PNG may begin with a picture for programs that cannot play it.
    return range(bool(image.info.get("default_image")), image.n_frames)


def measure(stream: IO[bytes], format_: str, name: str, decoding: Decoding) -> int:
    """Return the bytes of memory that decoding this image, or one of its frames, takes."""
    image = open_image(stream, format_, name)
    # JPEG 2000 is decoded to 4 bytes a value, and an animation holds the frame before as well.
    is_wide = format_ == "JPEG2000" or decoding.fill is not None or _is_animated(image)
    itemsize = 4 if is_wide or _is_deep_ppm(image) else 2 if _is_deep_png(image) else 1
    return decoding_bytes(image.width * image.height, 3 + image.has_transparency_data, itemsize)


def decode(stream: IO[bytes], format_: str, name: str, decoding: Decoding) -> Picture:
    """Return the picture in a file that is expected to hold one."""
    image = open_image(stream, format_, name)
    if not decoding.as_format_2:
        if _is_animated(image):
            doubt = f"{name} is an animation among still images, where only its first frame fits."
            remedy = "Read it on its own, or leave it out with `rows=`."
            heed([Doubt(f"{doubt} {remedy}")], decoding.strict)
        if format_ == "PPM":
            _refuse_further_images(stream, image, name)
        if _is_deep_ppm(image):
            return finished(_deep_ppm(stream, image, name), decoding)
        if format_ == "JPEG2000" and (bands := _jpeg_2000_bands(stream, image, name)) is not None:
            if decoding.conversion.gray and bands.ndim == 3:
                bands = bands[..., :3] if bands.shape[2] > 2 else bands[..., 0]
            return finished(bands, decoding)
    if _is_deep_png(image):
        stream.seek(0)
        pixels = _codecs(name).png_decode(stream.read())
        pixels = upright(_without_alpha(pixels, decoding), image.getexif().get(_ORIENTATION))
        return finished(pixels, decoding)
    return decode_frame(image, decoding)


def decode_frame(image: Any, decoding: Decoding) -> Picture:
    """Return the frame that an open image of Pillow's is at."""
    image.load()
    orientation, conversion = image.getexif().get(_ORIENTATION, 1), decoding.conversion
    is_grey = image.mode in ("1", "L", "LA")
    if image.mode.startswith(("I", "F")):
        # This is grey of more than 8 bits, which `convert("L")` would clip at 255.
        pixels = np.asarray(image, None if image.mode == "F" else np.uint16)
    elif image.has_transparency_data:
        mode = "LA" if is_grey else "RGBA"
        pixels = np.asarray(image if image.mode == mode else image.convert(mode))
        pixels = _without_alpha(pixels, decoding)
    else:
        converts = decoding.fill is None  # missing pixels must be found first
        mode = "L" if is_grey or (conversion.gray and converts) else "RGB"
        image = image if image.mode == mode else image.convert(mode)
        if converts and orientation == 1:
            return Picture(resized(image, conversion.size), np.dtype(np.uint8))
        pixels = np.asarray(image)
    return finished(upright(pixels, orientation), decoding)


def _without_alpha(pixels: np.ndarray, decoding: Decoding) -> np.ndarray:
    if pixels.shape[2] == 3:
        return pixels
    if decoding.as_format_2:
        return pixels[..., :3] if pixels.shape[2] == 4 else pixels[..., 0]
    return on_grey(pixels[..., :-1], pixels[..., -1])


def _codecs(name: str) -> Any:
    return require("imagecodecs", "images", f"Reading {name}")


def _is_animated(image: Any) -> bool:
    return image.format in ANIMATED and image.is_animated


def _is_deep_png(image: Any) -> bool:
    return image.format == "PNG" and image.tile[0][3] in ("RGB;16B", "RGBA;16B", "LA;16B")


def _largest_value(image: Any) -> int:
    """Return the value for white that the header of a PGM or PPM gives."""
    codec, _, _, arguments = image.tile[0]
    return arguments[-1] if codec != "raw" else 65535 if image.mode == "I" else 255


def _is_deep_ppm(image: Any) -> bool:
    return (image.format, image.mode) == ("PPM", "RGB") and _largest_value(image) > 255


def _deep_ppm(stream: IO[bytes], image: Any, name: str) -> np.ndarray:
    """Decode a PPM as the PGM of three times its width, of which Pillow keeps all 16 bits."""
    codec, _, start, _ = image.tile[0]
    magic = "P2" if codec == "ppm_plain" else "P5"
    header = f"{magic} {3 * image.width} {image.height} {_largest_value(image)}\n"
    stream.seek(start)
    grey = open_image(BytesIO(header.encode() + stream.read()), "PPM", name)
    return np.asarray(grey, np.uint16).reshape(image.height, image.width, 3)


def _refuse_further_images(stream: IO[bytes], image: Any, name: str) -> None:
    """Refuse a binary PGM or PPM in which another image follows the first, as Pillow ignores it."""
    codec, _, start, _ = image.tile[0]
    if codec == "ppm_plain" or image.mode == "1":
        return
    count = image.width * image.height * len(image.getbands())
    stream.seek(start + count * (2 if _largest_value(image) > 255 else 1))
    if image_format(stream.read(HEAD).lstrip()) == "PPM":
        raise InputError(f"{name} holds several images. Split it with Netpbm's pamsplit.")


def _jpeg_2000_bands(stream: IO[bytes], image: Any, name: str) -> np.ndarray | None:
    """Return all the bands of a JPEG 2000 image, or None if it is one that Pillow reads rightly.

    Pillow takes any second or fourth band for alpha, and wraps bright colours of 16 bits round to
    0. Fewer than 16 bits are shifted up to 16, as Pillow does for grey.
    """
    stream.seek(0)
    found = _BIT_DEPTH.search(content := stream.read())
    bits = 1 + (found[1][0] & 0x7F) if found else 8
    if bits <= (16 if image.mode == "I;16" else 8):
        return np.asarray(image) if image.mode in ("LA", "RGBA") else None
    bands = _codecs(name).jpeg2k_decode(content)
    return bands << max(16 - bits, 0)
