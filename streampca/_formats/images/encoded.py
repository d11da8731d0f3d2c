"""One encoded image, in a file or in memory, and the decoder that its format calls for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from typing import IO

from ..._errors import InputError
from ..._stores.files import File
from ..._stores.read_errors import faults
from . import decode, tiff
from .pixels import Decoding, Picture

_SHORT = 2**16  # bytes; a shorter file is read in one call


@dataclass(frozen=True)
class Encoded:
    file: File
    content: bytes | None = None  # the whole image, if `file` only gives it a name

    def decode(self, decoding: Decoding) -> Picture:
        with self.opened() as (stream, format_):
            if format_ == "TIFF":
                return tiff.decode(stream, self.file, decoding, self.content is None)
            return decode.decode(stream, format_, self.file.name, decoding)

    def work(self, decoding: Decoding) -> int:
        """Return the bytes of memory that `decode` takes. Only the header is decoded."""
        with self.opened() as (stream, format_):
            if format_ == "TIFF":
                return tiff.measure(stream, self.file, decoding)
            return decode.measure(stream, format_, self.file.name, decoding)

    def frames(self) -> range:
        """Return the numbers of the frames of an animation, or one number for any other image."""
        with self.opened() as (stream, format_):
            if format_ not in decode.ANIMATED:
                return range(1)
            return decode.frames(decode.open_image(stream, format_, self.file.name), self.file.name)

    @contextmanager
    def opened(self) -> Iterator[tuple[IO[bytes], str]]:
        """Yield the image as a stream, and the name of its format."""
        file = self.file
        with faults(file.name):
            start = file.start(_SHORT) if self.content is None else self.content
            if not (format_ := decode.image_format(start)):
                what = "not an image, or its start is damaged" if start else "empty"
                raise InputError(f"{file.name} is {what}. Copy it again, or leave it out.")
            if self.content is not None or len(start) < _SHORT:
                yield BytesIO(start), format_
                return
            with file.open() as raw:
                yield raw if file.remote else BufferedReader(raw), format_  # type: ignore[type-var]
