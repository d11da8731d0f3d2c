"""The bytes of a text table that may be compressed, as its suffix says."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO, Any

from ..._errors import InputError, require
from ..files import File

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ARROW_CODECS = {".zst": "zstd", ".lz4": "lz4"}


def suffixes(file: File) -> tuple[str, str]:
    """The suffix of the content and that of its compression, as in (".csv", ".gz")."""
    name = PurePath(file.name.lower())
    if name.suffix in (*_OPENERS, *_ARROW_CODECS, ".zip"):
        return PurePath(name.stem).suffix, name.suffix
    return name.suffix, ""


@contextmanager
def unpacked(file: File) -> Iterator[IO[bytes]]:
    packing = suffixes(file)[1]
    with file.open() as stream:
        if not packing:
            yield stream
        elif packing == ".zip":
            with zipfile.ZipFile(stream) as archive, archive.open(_member(archive, file)) as member:
                yield member
        elif packing in _ARROW_CODECS:
            pyarrow = require("pyarrow", "tables", f"Reading {file.name}")
            yield pyarrow.input_stream(stream, compression=_ARROW_CODECS[packing])
        else:
            with _OPENERS[packing](stream) as content:
                yield content


def _member(archive: zipfile.ZipFile, file: File) -> str:
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    names = [name for name in names if not name.endswith("/")]
    if len(names) != 1:
        raise InputError(f"{file.name} holds {len(names)} files, not one table. Unpack it first.")
    return names[0]
