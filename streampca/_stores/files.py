"""Files by path or URL: finding them, opening them, and naming them without their secrets."""

import bz2
import glob
import gzip
import hashlib
import lzma
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import IO, Any

from .. import _system
from .._errors import InputError, require
from .._privacy import shown
from .read_errors import faults, raise_if_passing

_URL = re.compile(r"(\w+::)*[a-zA-Z][a-zA-Z0-9+]+://")
_WILDCARD = re.compile(r"[*?[]")
_DIGITS = re.compile(r"(\d+)")
_WEB = re.compile(r"https?://", re.IGNORECASE)
_ARROW_CODECS = {".zst": "zstd", ".lz4": "lz4"}


@dataclass(frozen=True)
class File:
    """The path or URL of a file or a folder, with the name that messages use for it.

    Both have "/" between their parts, on every system.
    """

    path: str = field(repr=False)  # absolute, or a URL that may hold credentials
    name: str  # as the user wrote it, but without any credentials

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        text = os.fspath(path).removeprefix("file://")
        if _URL.match(text):
            return cls(text, shown(text))
        text = _system.with_slashes(text)
        return cls(Path(text).expanduser().absolute().as_posix(), text)

    @property
    def remote(self) -> bool:
        return bool(_URL.match(self.path))

    @property
    def place(self) -> str:
        return self.name if self.remote else self.path

    def label(self, dataset: str) -> str:
        return f"{self.name}:/{dataset}" if dataset else self.name

    def inside(self, name: str) -> "File":
        """Return the file at a path within this folder."""
        return self._with_path(lambda folder: f"{folder.rstrip('/')}/{name}")

    def beside(self, name: str) -> "File":
        """Return the file of this name in the same folder."""
        return self._with_path(lambda file: file[: file.rfind("/") + 1] + name)

    def _with_path(self, change: Callable[[str], str]) -> "File":
        """Return the file whose path and name are those of this file after `change`.

        A web address keeps its query, which may hold the token that gives access.
        """
        path, query = self.split_query()
        path = f"{change(path)}?{query}" if query else change(path)
        return File(path, change(self.name))

    def split_query(self) -> tuple[str, str]:
        """Return the path without its query, and the query. Only a web address has a query."""
        path, _, query = self.path.partition("?") if _WEB.match(self.path) else (self.path, "", "")
        return path, query

    def is_file(self) -> bool:
        if not self.remote:
            return Path(self.path).is_file()
        return self._details().get("type") == "file"

    def is_one_file(self) -> bool:
        """Return whether this is a single file.

        A remote path that ends in ".zarr" never is, although a web server may give a page for it.
        """
        return not (self.remote and self.name.rstrip("/").endswith(".zarr")) and self.is_file()

    def is_folder(self) -> bool:
        if not self.remote:
            return os.path.isdir(self.path)  # noqa: PTH112
        return self._details().get("type") == "directory"

    def exists(self) -> bool:
        return bool(self._details()) if self.remote else Path(self.path).exists()

    def _details(self) -> dict[str, Any]:
        """Return the server's details of a remote file, or `{}` if there is no such file.

        fsspec's `exists`, `isfile` and `isdir` would return False for a refused login or a fault.
        """
        system, path = file_system(self.path)
        with faults(self.name):
            try:
                return system.info(path)
            except FileNotFoundError as error:
                raise_if_passing(self.name, error)
                return {}

    @property
    def guessed(self) -> bool:
        """Whether `stamp` may miss a change, as it may if a web server gives only the size."""
        return bool(_WEB.match(self.path)) and not _tag(self._details())

    def open(self) -> IO[bytes]:
        if not self.remote:
            return open(self.path, "rb", buffering=0)  # noqa: PTH123 (quicker, for many files)
        system, path = file_system(self.path)
        return system.open(path, "rb", block_size=2**17)

    def start(self, count: int) -> bytes:
        """Return the file's first `count` bytes.

        For a local file this takes three system calls, which is fewer than `open` takes.
        """
        if self.remote:
            with self.open() as stream:
                return stream.read(count)
        descriptor = os.open(self.path, _system.PEEKING)
        try:
            return os.read(descriptor, count)
        finally:
            os.close(descriptor)

    def listing(self, folder: str = "", versioned: bool = True) -> Iterator[tuple[str, str]]:
        """Yield the relative path and the version of each file at or below `folder`.

        `folder` is a path within this one. A version is text that changes when the file does.
        Unless `versioned`, a local file's is "", so that a broken link raises no error.
        """
        if self.remote:
            system, root = file_system(self.path)
            for key, details in sorted(_objects(system, f"{root}/{folder}").items()):
                yield key.removeprefix(root).lstrip("/"), _version(details)
            return
        for parent, folders, names in os.walk(Path(self.path, folder), followlinks=True):
            folders.sort()
            within = Path(parent).relative_to(self.path).parts
            for name in sorted(names):  # no `Path` is made for each file, since that is slow
                version = _local_version(f"{parent}/{name}") if versioned else ""
                yield "/".join((*within, name)), version

    def subfolders(self) -> list[str]:
        """Return the names of the folders in this folder, or `[]` if it is not a folder."""
        if not self.is_folder():
            return []
        if not self.remote:
            with os.scandir(self.path) as entries:
                return [entry.name for entry in entries if entry.is_dir()]
        system, path = file_system(self.path)
        folders = (it["name"] for it in system.ls(path, detail=True) if it["type"] == "directory")
        return [PurePath(folder).name for folder in folders]

    def names(self) -> list[str]:
        """Return the relative path of each file below this folder, in natural order.

        No file is opened. In natural order "2.png" comes before "10.png".
        """
        with faults(self.name):
            if not self.remote:
                return list(_names_in(self.path, "", set()))
            system, root = file_system(self.path)
            names = (path.removeprefix(root).lstrip("/") for path in _objects(system, root))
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


def file_system(url: str) -> tuple[Any, str]:
    """Return fsspec's file system for a URL, and the path within that file system."""
    if url.startswith(("s3://", "s3a://")):
        require("s3fs", "s3", shown(url))
        if re.match(r"s3a?://[^/]*:.*@", url) and not url.partition("//")[2].startswith("arn:"):
            raise InputError(
                f"{shown(url)} has credentials in its URL, where S3 takes none. Set "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
            )
    import fsspec

    try:
        # By default fsspec remembers listings for the life of the process.
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:  # fsspec's message says what to install
        raise InputError(f"{shown(url)} cannot be opened: {error}") from None


def find(path: str | os.PathLike[str]) -> list[File]:
    """Return the file at a path or, if the path is a glob and no such file exists, its matches.

    The matches are in natural order, in which "2.h5" comes before "10.h5".
    """
    file = File.at(path)
    with faults(file.name):
        # A remote file's `name` has lost whatever looks like a query, but "?" may be a wildcard.
        given = file.path if file.remote and not _WEB.match(file.path) else file.name
        if not _WILDCARD.search(given) or file.exists():
            return [file]
        if file.remote:
            system, pattern = file_system(file.path)
            matches = [system.unstrip_protocol(match) for match in _glob(system, pattern)]
        else:
            found = glob.glob(str(Path(file.name).expanduser()), recursive=True)  # noqa: PTH207
            matches = list(map(_system.with_slashes, found))
    matches = [match for match in matches if not is_staged(match)]
    if not matches:
        raise InputError(f"No file matches {file.name}. Check the pattern and the folder.")
    return [File.at(match) for match in sorted(matches, key=_natural)]


def _glob(system: Any, pattern: str) -> list[str]:
    """Return the matches of a remote pattern, by listing one folder at a time.

    fsspec's own `glob` would silently skip a folder that it fails to list.
    """
    if "**" in pattern:
        # Object storage answers this with a single listing, and fsspec raises if that fails.
        return system.glob(pattern)
    parts = pattern.rstrip("/").split("/")
    first = next((at for at, part in enumerate(parts) if _WILDCARD.search(part)), len(parts) - 1)
    found = ["/".join(parts[:first])]
    for part in parts[first:]:
        folders, found = found, []
        for folder in folders:
            with suppress(FileNotFoundError, NotADirectoryError):
                members = {path.rstrip("/") for path in system.ls(f"{folder}/", detail=False)}
                found += [it for it in members - {folder} if fnmatchcase(PurePath(it).name, part)]
    return found


def is_staged(path: str) -> bool:
    """Return whether a file or dataset is an unfinished output, or lies in one."""
    return any(
        part.startswith(".streampca") or part.endswith(".streampca-partial")
        for part in path.split("/")
    )


def _names_in(folder: str, within: str, above: set[str]) -> Iterator[str]:
    """Yield the path of each file below a local folder, with the prefix `within`.

    Links are followed, unless they lead back to one of the folders in `above`.
    """
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        names = [f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries]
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
    """Yield the stamp of each named file in a folder. The folder's path must end in "/"."""
    for name in names:
        try:
            yield _local_version(folder.path + name)
        except OSError:  # the file is remote, or `File.stamp` will report what is wrong
            yield File(folder.path + name, shown(folder.name + name)).stamp()


def _objects(system: Any, folder: str) -> dict[str, dict[str, Any]]:
    """Return the files below a remote folder, without the empty objects that mark S3's folders."""
    found = system.find(folder.rstrip("/"), detail=True)
    return {path: it for path, it in found.items() if not path.endswith(("/", "_$folder$"))}


def _version(details: dict[str, Any]) -> str:
    return f"{details['size']}@{_tag(details)}"


def _tag(details: dict[str, Any]) -> Any:
    """Return the checksum or time by which a server tells one version of a file from the next."""
    keys = ("ETag", "etag", "LastModified", "Last-Modified", "mtime", "modify", "created")
    return next((details[key] for key in keys if key in details), "")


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
