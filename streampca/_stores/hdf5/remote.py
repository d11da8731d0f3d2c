"""A file at a URL, as h5py can read it without a deadlock."""

import gc
import io
from typing import IO, Any


class RemoteHdf5(io.RawIOBase):
    """No garbage is collected during a read.

    h5py reads with its global lock held, and fsspec has another thread do the work. A collection
    that began on that thread would wait for the lock to free any object of h5py's, for ever.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream: Any = stream

    def readinto(self, buffer: Any) -> int:
        collecting = gc.isenabled()  # the lock lets in one reader at a time
        gc.disable()
        try:
            return self._stream.readinto(buffer)
        finally:
            if collecting:
                gc.enable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def close(self) -> None:
        self._stream.close()
