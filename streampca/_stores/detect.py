"""Finding the format of a file, a folder or an object, and opening it in that format."""

import gzip
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from .._errors import InputError
from .._format_table import FILES, IMAGES, OBJECTS, FileFormat, load
from .._system.locks import LOCKS_STOP_READS
from .files import File, suffixes, unpacked
from .read_errors import faults
from .tree import Tree
from .unknown_formats import other_format, unreadable

if TYPE_CHECKING:
    from .._source.reader import Reader

DATA_SUFFIXES = ".h5", ".hdf5", ".h5ad", ".nc", ".npy", ".npz", ".mat", ".parquet", ".csv", ".tsv"

_MEMBERS = 200


@dataclass
class Probe:
    """A file or folder whose format is being detected.

    Any stream that the probe opens stays open for the format's reader.
    """

    file: File
    dataset: str | None  # the dataset that the caller asked for
    stack: ExitStack

    @cached_property
    def is_file(self) -> bool:
        return self.file.is_one_file()

    @cached_property
    def stream(self) -> IO[bytes]:
        """The open file. It may be at any position, so seek before reading."""
        return self.stack.enter_context(self.file.open())

    @cached_property
    def head(self) -> bytes:
        """The first bytes of a file as stored, or `b""` for a folder."""
        if not self.is_file:
            return b""
        self.stream.seek(0)
        return self.stream.read(128)

    @cached_property
    def content(self) -> bytes:
        """The first bytes of a file, after decompressing it if it is compressed."""
        with suppress(InputError), faults(self.file.name):
            if self.head.startswith(b"\x1f\x8b"):
                self.stream.seek(0)
                return gzip.GzipFile(fileobj=self.stream).read(512)
            if self.head and suffixes(self.file)[1]:
                with unpacked(self.file) as stream:
                    return stream.read(512)
        return self.head

    @cached_property
    def members(self) -> list[str]:
        """The relative paths of the first visible files in a folder and its subfolders."""
        if self.is_file or not self.file.exists():
            return []
        names = (name for name, _ in self.file.listing(versioned=False))
        return list(islice(filter(is_shown, names), _MEMBERS))

    @property
    def suffix(self) -> str:
        """The file's suffix in lower case, without a suffix of compression such as ".gz"."""
        return suffixes(self.file)[0]

    @property
    def unpacked_head(self) -> bytes:
        """The first bytes of a file, which is unpacked if its name says that it is compressed."""
        return self.content if suffixes(self.file)[1] else self.head

    @property
    def is_other_format(self) -> bool:
        """Whether the file is in a format that streampca recognises but cannot read."""
        return other_format(self) is not None

    def start(self, size: int) -> bytes:
        """Return the first `size` bytes of the unpacked content. Raise if unpacking fails."""
        with unpacked(self.file) as stream:
            return stream.read(size)

    def members_with(self, suffix: str) -> list[str]:
        return [name for name in self.members if suffixes(File(name, name))[0] == suffix]

    @cached_property
    def zipped(self) -> list[PurePosixPath] | None:
        """The names of the members if the file is a zip archive, and otherwise None."""
        with suppress(InputError), faults(self.file.name):
            if self.head.startswith(b"PK"):
                return list(map(PurePosixPath, zipfile.ZipFile(self.stream).namelist()))
        return None

    @cached_property
    def hdf5(self) -> Any:
        """The file as h5py opens it, for the formats that are built on HDF5."""
        from .hdf5.files import open_hdf5

        return self.stack.enter_context(open_hdf5(self.file))


def is_shown(name: str) -> bool:
    """Return False for a hidden file, and for one of Spark's marker files such as _SUCCESS."""
    return not re.search(r"(^|/)[._]", name)


def readable(item: Any) -> Any:
    """Return the caller's h5py handle in place of a file that can be read only through it."""
    if LOCKS_STOP_READS and isinstance(item, File) and not item.remote and "h5py" in sys.modules:
        from .hdf5.files import own_handle

        if (handle := own_handle(Path(item.path))) and handle.mode != "r":
            return handle
    return item


@contextmanager
def open_file(file: File, dataset: str | None = None) -> Iterator["Tree | Reader"]:
    if (handle := readable(file)) is not file:
        from .hdf5.tree import live_tree

        yield live_tree(handle)
        return
    with faults(file.name), ExitStack() as stack:
        probe = Probe(file, dataset, stack)
        if not (row := _format_of(probe)):
            raise unreadable(probe, _listed(), is_read)
        yield load(row.opener)(probe)


@contextmanager
def open_item(item: Any, dataset: str | None = None) -> Iterator["Tree | Reader | None"]:
    """Open a `File` or the caller's object. Yield None for an object such as a plain array."""
    if isinstance(item, File):
        with open_file(item, dataset) as opened:
            yield opened
    elif type(item) is np.ndarray:
        yield None
    else:
        yield next((load(row.opener)(item) for row in OBJECTS if row.recognises(item)), None)


def _format_of(probe: Probe) -> FileFormat | None:
    return next((row for row in FILES if row.recognises(probe)), None)


def is_read(file: File) -> bool:
    """Return whether any format recognises a file or folder."""
    with ExitStack() as stack:
        return _format_of(Probe(file, None, stack)) is not None


def is_plain_folder(file: File) -> bool:
    """Return whether a path is a folder that no format reads as one data set.

    A Zarr store, for example, is a folder but not a plain one.
    """
    if file.remote and file.name.lower().endswith((*DATA_SUFFIXES, *IMAGES.suffixes)):
        return False  # asking the server would cost a request
    with faults(file.name):
        return file.is_folder() and not is_read(file)


def _listed() -> str:
    names = {name for row in FILES if row.names for name in row.names.split(", ")}
    *others, last = sorted(names, key=lambda name: name.lstrip(".").lower())
    return f"{', '.join(others)} and {last}"
