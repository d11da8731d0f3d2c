"""Files by path or URL: finding them, opening them, and naming them without their secrets."""

import errno
import glob
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from .._errors import InputError, StreamPCAError, require

_URL = re.compile(r"(\w+::)*[a-zA-Z][a-zA-Z0-9+]+://")
_LOGIN = re.compile(r"(?<=://)([^/\s:]*:(?!\d+/)\S*|[^/\s]*)@")  # a key may hold "/"
_QUERY = re.compile(r"(?<=\S)\?[\w%-]+=[^\s'\"]*")  # a lone "?" is a glob's
_SYSTEM_FAULTS = {errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOSPC}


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

    def exists(self) -> bool:
        if not self.remote:
            return Path(self.path).exists()
        system, path = file_system(self.path)
        return system.exists(path)

    def open(self) -> IO[bytes]:
        if not self.remote:
            return Path(self.path).open("rb", buffering=0)
        system, path = file_system(self.path)
        return system.open(path, "rb", block_size=2**17)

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


def _natural(path: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", path)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path


def _local_version(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}@{status.st_mtime_ns}"


def _version(details: dict[str, Any]) -> str:
    keys = ("ETag", "etag", "LastModified", "Last-Modified", "mtime", "created")
    return f"{details['size']}@{next((details[key] for key in keys if key in details), '')}"
