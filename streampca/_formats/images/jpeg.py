"""Small JPEG files of one size, decoded and converted several at a time.

Pillow gives up the GIL a dozen times for each image. For a small one the threads then spend longer
waking each other than decoding, and two are no faster than one. imagecodecs calls the same libjpeg
in one step, and Pillow converts the whole batch as one image.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from math import prod

import numpy as np

from ..._source.reading import Conversion
from .decode import convert, pillow

_MOST_PIXELS = 2**17  # of an image that is small
_BATCH_PIXELS, _BATCH_IMAGES = 2**19, 32  # at most
_END = b"\xff\xd9"
_MAY_TURN = b"Exif\0\0", b"tiff:Orientation"


@dataclass(frozen=True)
class SmallJpegs:
    shape: tuple[int, ...]  # of each, as decoded
    conversion: Conversion
    order: tuple[int, int]  # in which Pillow resizes the two axes, rounding after each

    @staticmethod
    def like(
        content: bytes, size: tuple[int, int], pixels: np.ndarray, conversion: Conversion
    ) -> "SmallJpegs | None":
        """For files like this one, if it gives the very `pixels` that Pillow made of it."""
        if prod(size) > _MOST_PIXELS or not find_spec("imagecodecs"):  # Pillow alone will do
            return None
        # Pillow keeps a pixel of colour in four bytes, and so takes those without a copy.
        shape = *size, *((4,) if conversion.gray else pixels.shape[2:])
        jpegs = SmallJpegs(shape, conversion, _order(size, conversion.size or size))
        found = jpegs.decode([content])
        return jpegs if found is not None and np.array_equal(found[0], pixels) else None

    @property
    def count(self) -> int:
        """The images in a batch."""
        return min(_BATCH_PIXELS // prod(self.shape[:2]), _BATCH_IMAGES)

    @property
    def work(self) -> int:
        """The bytes that a batch takes: its files, their pixels, and the copies in converting."""
        return 4 * self.count * prod(self.shape)

    def decode(self, contents: Sequence[bytes]) -> np.ndarray | None:
        """None if any of them is of another kind, is damaged, or may need turning."""
        from imagecodecs import jpeg8_decode

        space = "RGBA" if self.conversion.gray else None
        batch = np.empty((len(contents), *self.shape), np.uint8)
        with suppress(ValueError, RuntimeError):  # Pillow will say what is wrong, if anything is
            for content, out in zip(contents, batch, strict=True):
                if not content.endswith(_END) or any(mark in content for mark in _MAY_TURN):
                    return None
                if jpeg8_decode(content, outcolorspace=space, out=out).shape != self.shape:
                    return None
            return self._converted(batch)
        return None

    def _converted(self, batch: np.ndarray) -> np.ndarray:
        if self.conversion.gray:
            size = self.shape[1], len(batch) * self.shape[0]
            tall = pillow().frombuffer("RGBX", size, batch, "raw", "RGBX", 0, 1)
            batch = np.asarray(tall.convert("L")).reshape(batch.shape[:3])
        if sides := self.conversion.size:
            for axis in self.order:
                batch = _resized(batch, axis, sides[axis])
        return batch


def _order(size: tuple[int, int], wanted: tuple[int, int]) -> tuple[int, int]:
    """It depends on both sizes and on Pillow's version, and shows in an image of noise."""
    noise = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    across_first = _resized(_resized(noise[None], 1, wanted[1]), 0, wanted[0])[0]
    return (1, 0) if np.array_equal(across_first, convert(noise, Conversion(wanted))) else (0, 1)


def _resized(batch: np.ndarray, axis: int, length: int) -> np.ndarray:
    """Down (0), with the images side by side; or across (1), with one above another."""
    count, height, width, *colours = batch.shape
    if axis:
        tall = convert(batch.reshape(-1, width, *colours), Conversion((count * height, length)))
        return tall.reshape(count, height, length, *colours)
    wide = batch.swapaxes(0, 1).reshape(height, -1, *colours)
    wide = convert(wide, Conversion((length, count * width)))
    return wide.reshape(length, count, width, *colours).swapaxes(0, 1)
