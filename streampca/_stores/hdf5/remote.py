"""A wrapper that lets h5py read a file at a URL without a deadlock."""

import gc
import io
from typing import IO, Any


class RemoteHdf5(io.RawIOBase):
    """A remote stream that turns off garbage collection during each read.

    h5py holds its global lock while it reads, and fsspec has another thread do the work. If a
    collection began on that thread and freed an object of h5py's, it would wait for the lock for
    ever.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream: Any = stream

    def readinto(self, buffer: Any) -> int:
        collecting = gc.isenabled()  # h5py's lock lets in only one reader at a time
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
