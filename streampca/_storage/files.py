"""Files by path or URL: finding them, opening them, and naming them without their secrets."""

import bz2
import errno
import glob
import gzip
import hashlib
import lzma
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import IO, Any

from .._errors import InputError, StreamPCAError, require

_URL = re.compile(r"(\w+::)*[a-zA-Z][a-zA-Z0-9+]+://")
_LOGIN = re.compile(r"(?<=://)([^/\s:]*:(?!\d+/)\S*|[^/\s]*)@")  # a key may hold "/"
_QUERY = re.compile(r"(?<=\S)\?[\w%-]+=[^\s'\"]*")  # a lone "?" is a glob's
_DIGITS = re.compile(r"(\d+)")
_SYSTEM_FAULTS = {errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOSPC}

_ARROW_CODECS = {".zst": "zstd", ".lz4": "lz4"}


@dataclass(frozen=True)
class File:
    """A file or a folder."""

    path: str = field(repr=False)  # absolute, or a URL that may hold credentials
    name: str  # as the user wrote it, less any credentials

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        text = os.fspath(path).removeprefix("file://")
        if _URL.match(text):
            return cls(text, shown(text))
        return cls(str(Path(text).expanduser().absolute()), text)

    @property
    def remote(self) -> bool:
        return bool(_URL.match(self.path))

    @property
    def place(self) -> str:
        return self.name if self.remote else self.path

    def label(self, dataset: str) -> str:
        return f"{self.name}:/{dataset}" if dataset else self.name

    def is_file(self) -> bool:
        if not self.remote:
            return Path(self.path).is_file()
        system, path = file_system(self.path)
        try:
            return system.info(path)["type"] == "file"  # `isfile` hides a refused login
        except FileNotFoundError:
            return False

    def is_folder(self) -> bool:
        if not self.remote:
            return os.path.isdir(self.path)  # noqa: PTH112
        system, path = file_system(self.path)
        # A web server answers for any file as if it were a folder of its links.
        return "http" not in system.protocol and system.isdir(path)

    def exists(self) -> bool:
        if not self.remote:
            return Path(self.path).exists()
        system, path = file_system(self.path)
        return system.exists(path)

    def open(self) -> IO[bytes]:
        if not self.remote:
            return open(self.path, "rb", buffering=0)  # noqa: PTH123 (quicker, for many files)
        system, path = file_system(self.path)
        return system.open(path, "rb", block_size=2**17)

    def start(self, count: int) -> bytes:
        """Its first bytes. For a local file this takes three system calls, and `open` more."""
        if self.remote:
            with self.open() as stream:
                return stream.read(count)
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, count)
        finally:
            os.close(descriptor)

    def listing(self, folder: str = "") -> Iterator[tuple[str, str]]:
        """Each file at or under a path within this one, with text that changes when it does."""
        if self.remote:
            system, root = file_system(self.path)
            found = system.find(f"{root}/{folder}".rstrip("/"), detail=True)
            for path, details in sorted(found.items()):
                yield path.removeprefix(root).lstrip("/"), _version(details)
            return
        for parent, folders, names in os.walk(Path(self.path, folder), followlinks=True):
            folders.sort()
            for name in sorted(names):
                path = Path(parent, name)
                yield str(path.relative_to(self.path)), _local_version(path)

    def names(self) -> list[str]:
        """The path of each file within this folder, in natural order. None is looked at."""
        with faults(self.name):
            if not self.remote:
                return list(_names_in(self.path, "", set()))
            system, root = file_system(self.path)
            names = (path.removeprefix(root).lstrip("/") for path in system.find(root))
            return sorted((name for name in names if not is_staged(name)), key=_natural)

    def stamp(self, folder: str = "") -> str:
        with faults(self.name):
            if not self.is_file():
                digest = hashlib.sha256()
                for entry in self.listing(folder):
                    digest.update(repr(entry).encode())
                return digest.hexdigest()
            if not self.remote:
                return _local_version(Path(self.path))
            system, path = file_system(self.path)
            return _version(system.info(path))


def shown(text: object) -> str:
    """Text for a message, without the passwords and signatures that its URLs may hold."""
    return _QUERY.sub("", _LOGIN.sub("", str(text)))


def file_system(url: str) -> tuple[Any, str]:
    """What serves a URL, and the path within it."""
    if url.startswith(("s3://", "s3a://")):
        require("s3fs", "s3", shown(url))
    import fsspec

    try:
        # By default fsspec remembers listings for the life of the process.
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:  # fsspec says what to install
        raise InputError(f"{shown(url)} cannot be opened: {shown(error)}") from None


def find(path: str | os.PathLike[str]) -> list[File]:
    """The file of this name or, failing that, the matches of a glob in natural order."""
    file = File.at(path)
    with faults(file.name):
        if not re.search(r"[*?[]", file.name) or file.exists():
            return [file]
        if file.remote:
            system, pattern = file_system(file.path)
            matches = [system.unstrip_protocol(match) for match in system.glob(pattern)]
        else:
            matches = glob.glob(str(Path(file.name).expanduser()), recursive=True)  # noqa: PTH207
    matches = [match for match in matches if not is_staged(match)]
    if not matches:
        raise InputError(f"No file matches {file.name}. Check the pattern and the folder.")
    return [File.at(match) for match in sorted(matches, key=_natural)]


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    rest = memoryview(data).cast("B")
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count


def is_staged(path: str) -> bool:
    """Whether a file or dataset is, or lies in, an unfinished output."""
    return any(
        part.startswith(".streampca") or part.endswith(".streampca-partial")
        for part in path.split("/")
    )


@contextmanager
def faults(name: str) -> Iterator[None]:
    """Name the place of whatever a library raises in reading; codecs raise all sorts."""
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{name} does not exist. Check the path.") from None
    except Exception as error:
        reason = shown(error).partition("\n")[0].rstrip(".") or type(error).__name__
        cause = error if shown(error) == str(error) else None  # a traceback would show the secret
        if isinstance(error, PermissionError):
            raise InputError(f"{name} may not be read: {reason}. Check your access.") from cause
        if isinstance(error, ConnectionError | TimeoutError) or (
            getattr(error, "errno", None) in _SYSTEM_FAULTS
        ):
            raise StreamPCAError(f"Reading {name} failed: {reason}. Try again.") from cause
        remote = "Check the URL and your credentials. " * bool(_URL.search(name))
        raise InputError(
            f"{name} cannot be read: {reason}. {remote}If it is damaged or incomplete, copy or "
            "make it again."
        ) from cause


def truncated(name: str, size: int, needed: int) -> InputError:
    return InputError(
        f"{name} is truncated: the file has {size:,} bytes and needs {needed:,}. "
        "Copy or make it again."
    )


def changed(name: str) -> InputError:
    return InputError(f"{name} has changed since it was opened. Open it again.")


def _names_in(folder: str, within: str, above: set[str]) -> Iterator[str]:
    """Links are followed, unless they lead back to a folder `above`."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        names = [entry.name + "/" * entry.is_dir() for entry in entries]
    for name in sorted(names, key=_natural):
        if is_staged(name):
            continue
        if name.endswith("/"):
            yield from _names_in(f"{folder}/{name}", within + name, above | {real})
        else:
            yield within + name


def _natural(path: str) -> tuple[list[Any], str]:
    parts: list[Any] = _DIGITS.split(path)
    parts[1::2] = map(int, parts[1::2])
    return parts, path


def _local_version(path: str | Path) -> str:
    status = os.stat(path)  # noqa: PTH116 (quicker, for many files)
    return f"{status.st_size}@{status.st_mtime_ns}"


def versions(folder: File, names: Iterable[str]) -> Iterator[str]:
    """The stamp of each of these files in a folder, whose path ends in "/"."""
    for name in names:
        try:
            yield _local_version(folder.path + name)
        except OSError:  # it is remote, or its own stamp will say what is wrong
            yield File(folder.path + name, shown(folder.name + name)).stamp()


def _version(details: dict[str, Any]) -> str:
    keys = ("ETag", "etag", "LastModified", "Last-Modified", "mtime", "created")
    return f"{details['size']}@{next((details[key] for key in keys if key in details), '')}"


_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def suffixes(file: File) -> tuple[str, str]:
    """The suffix of the content and that of its compression, as in (".csv", ".gz")."""
    name = PurePath(file.name.lower())
    if name.suffix in (*_OPENERS, *_ARROW_CODECS, ".zip"):
        return PurePath(name.stem).suffix, name.suffix
    return name.suffix, ""


@contextmanager
def unpacked(file: File) -> Iterator[IO[bytes]]:
    compression = suffixes(file)[1]
    with file.open() as stream:
        if not compression:
            yield stream
        elif compression == ".zip":
            with zipfile.ZipFile(stream) as archive, archive.open(_member(archive, file)) as member:
                yield member
        elif compression in _ARROW_CODECS:
            pyarrow = require("pyarrow", "tables", f"Reading {file.name}")
            yield pyarrow.input_stream(stream, compression=_ARROW_CODECS[compression])
        else:
            with _OPENERS[compression](stream) as content:
                yield content


def _member(archive: zipfile.ZipFile, file: File) -> str:
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    names = [name for name in names if not name.endswith("/")]
    if len(names) != 1:
        raise InputError(f"{file.name} holds {len(names)} files, not one table. Unpack it first.")
    return names[0]
