"""The bytes of a table, from a path or a URL."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def is_url(path: str) -> bool:
    return "://" in path


def shown(path: str) -> str:
    """The path without the credentials that a URL may carry."""
    if not is_url(path):
        return path
    parts = urlsplit(path)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def absolute(path: str) -> str:
    return path if is_url(path) else str(Path(path).resolve())


@contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    """The file, decompressed if its suffix names a compression."""
    from fsspec import filesystem, url_to_fs
    from fsspec.utils import infer_compression

    system, inner = url_to_fs(path) if is_url(path) else (filesystem("file"), path)
    if (compression := infer_compression(shown(path))) != "zip":
        with system.open(inner, compression=compression) as file:
            yield file
        return
    # fsspec would read the first of several files and ignore the rest.
    with system.open(inner) as file, zipfile.ZipFile(file) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        members = [name for name in members if not name.endswith("/")]
        if len(members) != 1:
            raise zipfile.BadZipFile(f"it holds {len(members)} files, not one, so unpack it first")
        with archive.open(members[0]) as member:
            yield member


def stamp(path: str) -> str:
    if is_url(path):
        from fsspec import url_to_fs

        system, inner = url_to_fs(path)
        return system.ukey(inner)
    status = Path(path).stat()
    return f"{status.st_size} {status.st_mtime_ns}"
