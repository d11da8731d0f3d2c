"""Checkpoints: each span's state and position, in a file that its own worker writes.

A file is a fixed header and then the bytes of the state's fields. Their shapes come from the pass
and never from the file, so no file can make a job allocate. Finished spans are kept until the job
ends; a solver that is run again gets their states back at once and so replays to where it stopped.

A file is named streampca-JOB-PASS-ROW.checkpoint, where ROW is the first row of its span. Its
header has 68 bytes, with little-endian numbers: the 20 bytes "streampca checkpoint", the version (4
bytes), a SHA-256 key (32), the next row to read (8), and a CRC-32 of that row and the state (4).
The state's fields follow in the order in which they are declared, each in C order.

The key covers the data, the options, the steps, the plan and the pass's constants. The data is
known by the size and time of each file, or by a checksum if it is in memory. A file with another
key is passed over. One with a wrong length or checksum, or of a newer version, is refused by name.
A file holds sums of the user's data, so only its owner can read it.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from hashlib import sha256
from pathlib import Path, PurePath
from time import monotonic
from typing import Any, BinaryIO

import numpy as np
from deflate import crc32

from .. import _system
from .._errors import InputError, StreamPCAError
from .._protocols import Matrix

_MAGIC, _VERSION = b"streampca checkpoint", 1
_HEADER = struct.Struct("<20sI32sQI")  # magic, version, key, next row, CRC-32 of row and state

_INTERVAL = 5.0  # the fewest seconds between saves
_COST = 0.01  # the share of its time that a worker may spend saving


@dataclass(frozen=True)
class Checkpoint:
    """Locates the checkpoint files of one pass. A file is used only if it has the same `key`."""

    stem: Path
    key: bytes

    def keeper(self, span: range) -> "Keeper":
        return Keeper(Path(f"{self.stem}-{span.start}.checkpoint"), self.key, span)

    def rows_done(self) -> int:
        """Count the rows that are already done, from the headers of the spans' files."""
        rows = 0
        for path in self.stem.parent.glob(f"{self.stem.name}-*.checkpoint"):
            with path.open("rb") as file:
                _, _, key, done, _ = _header(file)
            rows += done - int(path.stem.rpartition("-")[2]) if key == self.key else 0
        return rows


class Keeper:
    """Saves and restores one span."""

    def __init__(self, path: Path, key: bytes, span: range) -> None:
        self._path, self._key, self._span = path, key, span
        self._next = monotonic() + _INTERVAL

    def due(self) -> bool:
        return monotonic() >= self._next

    def save(self, state: Any, done: int) -> None:
        began = monotonic()
        arrays = _arrays(state)
        partial = Path(f"{self._path}.{os.urandom(4).hex()}")
        try:
            with open(partial, "xb", opener=privately) as file:
                file.write(_HEADER.pack(_MAGIC, _VERSION, self._key, done, _crc(done, arrays)))
                file.writelines(array.data for array in arrays)
                file.flush()
                os.fsync(file.fileno())
            _system.replace(partial, self._path)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            raise StreamPCAError(
                f"Could not write the checkpoint {self._path}: {error.strerror}. "
                "Give `checkpoint=` a folder that has room and that every worker can write to."
            ) from error
        self._next = monotonic() + max(_INTERVAL, (monotonic() - began) / _COST)

    def restore(self, empty: Any) -> tuple[Any, int]:
        """Return the saved state and the next row to read.

        If this pass has saved nothing, return `empty` and the span's first row.
        """
        if not self._path.exists():
            return empty, self._span.start
        with self._path.open("rb") as file:
            magic, version, key, done, crc = _header(file)
            if magic == _MAGIC and version > _VERSION:
                raise self._refusal(f"has format version {version}, from a newer streampca")
            if magic == _MAGIC and key != self._key:
                return empty, self._span.start
            arrays = _arrays(empty)
            whole = all(file.readinto(array.data) == array.nbytes for array in arrays)
            if magic != _MAGIC or not whole or file.read(1) or crc != _crc(done, arrays):
                raise self._refusal("is damaged")
        return _rebuilt(empty, iter(arrays)), done

    def _refusal(self, fault: str) -> InputError:
        return InputError(f"The checkpoint {self._path} {fault}. Delete it and run the job again.")


def privately(path: str, flags: int) -> int:
    """Open a file so that, if it is new, only its owner can read it."""
    return os.open(path, flags, 0o600)


def _header(file: BinaryIO) -> tuple[Any, ...]:
    return _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))


def prepare(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Could not make the checkpoint folder {folder}: {error.strerror}. "
            "Give `checkpoint=` a folder."
        ) from error


def clear(folder: Path, prefix: str) -> None:
    """Delete one job's files, and none of those that other jobs keep in the same folder."""
    for path in list(folder.glob(f"{prefix}-*.checkpoint*")):
        path.unlink(missing_ok=True)


def is_guessed(value: Any) -> bool:
    """Return whether `digest` may stay the same when a matrix among some values changes."""
    if isinstance(value, list | tuple):
        return any(map(is_guessed, value))
    return isinstance(value, Matrix) and value.guessed


def digest(*values: Any) -> bytes:
    """Return a hash of arrays, dataclasses and plain values that is the same in every process."""
    hasher = sha256()
    for piece in _pieces(values):
        hasher.update(piece)
    return hasher.digest()


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, Matrix):
        # Folders are left out, since machines may mount the same data in different places.
        places = [(PurePath(path).name, dataset) for path, dataset in value.places]
        yield from _pieces((places, value.shape, value.dtype, value.stamp()))
    elif isinstance(value, np.ndarray) and value.dtype.kind in "TU":
        yield from _pieces(value.tolist())
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif is_dataclass(value):
        yield type(value).__name__.encode()
        # Arrays are hashed even if `==` ignores them, as it does a step's labels and times.
        for field in fields(value):
            item = getattr(value, field.name)
            yield from _pieces(item) if field.compare or isinstance(item, np.ndarray) else ()
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _pieces(item)
    else:
        yield f"{value!r};".encode()


def _arrays(state: Any) -> list[np.ndarray]:
    if not is_dataclass(state):
        return [np.ascontiguousarray(state)]
    return [array for field in fields(state) for array in _arrays(getattr(state, field.name))]


def _rebuilt(like: Any, arrays: Iterator[np.ndarray]) -> Any:
    if not is_dataclass(like):
        return next(arrays) if isinstance(like, np.ndarray) else next(arrays).item()
    kind: Any = type(like)
    return kind(*(_rebuilt(getattr(like, field.name), arrays) for field in fields(like)))


def _crc(done: int, arrays: list[np.ndarray]) -> int:
    crc = crc32(done.to_bytes(8))
    for array in arrays:
        crc = crc32(array.data, crc)
    return crc
