"""The table of the formats that are read, and how each is recognised by its content.

A format is a row of `FORMATS`, and a module that opens it as a `Tree` of arrays or as a `Table`.
"""

import gzip
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from itertools import islice
from pathlib import PurePosixPath
from pkgutil import resolve_name
from typing import IO, Any

import numpy as np

from .._errors import InputError
from .._formats.tables.table import Table
from .files import File, suffixes, unpacked
from .lazy_inputs import is_instance
from .read_errors import faults
from .tree import Tree
from .unknown_formats import other_format, unreadable

ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
_HDF5 = b"\x89HDF\r\n\x1a\n"
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_TEXT = (".csv", ".tsv", ".txt")
_TEXT_OR_BINARY = (".asc", ".dat", ".data", ".out", ".prn", ".psv", ".tab", ".vec", ".xyz", "")
_MEMBERS = 200
_GROUPS = 4  # of a remote folder that are looked into, since each takes requests


@dataclass
class Probe:
    """A file or folder that is being opened. What it opens stays open for the format's reader."""

    file: File
    dataset: str | None  # the one that was asked for
    stack: ExitStack

    @cached_property
    def is_file(self) -> bool:
        return self.file.is_one_file()

    @cached_property
    def stream(self) -> IO[bytes]:
        """At any position: seek before reading."""
        return self.stack.enter_context(self.file.open())

    @cached_property
    def head(self) -> bytes:
        """The first bytes of a file; none of a folder."""
        if not self.is_file:
            return b""
        self.stream.seek(0)
        return self.stream.read(128)

    @cached_property
    def content(self) -> bytes:
        """The first bytes of what a file holds, which may be compressed."""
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
        """The first files at or under a folder, by their paths within it."""
        if self.is_file or not self.file.exists():
            return []
        return list(islice((name for name, _ in self.file.listing() if is_shown(name)), _MEMBERS))

    @property
    def matrices(self) -> list[str]:
        """Those of the members that are named as Matrix Market."""
        return [name for name in self.members if suffixes(File(name, name))[0] == ".mtx"]

    @cached_property
    def zipped(self) -> list[PurePosixPath] | None:
        """The names in it, if it is a zip archive."""
        with suppress(InputError), faults(self.file.name):
            if self.head.startswith(b"PK"):
                return list(map(PurePosixPath, zipfile.ZipFile(self.stream).namelist()))
        return None

    @cached_property
    def hdf5(self) -> Any:
        """The file as h5py opens it, for the formats that are built on HDF5."""
        from .hdf5.files import open_hdf5

        return self.stack.enter_context(open_hdf5(self.file))


@dataclass(frozen=True)
class InputFormat:
    names: str
    """What it adds to the list of formats in messages, with commas between; perhaps nothing."""

    recognises: Callable[[Any], bool]
    """Given the `Probe` of a file or, if the format is `in_memory`, the caller's object."""

    opener: str
    """The `module:name` of what makes a `Tree` or a `Table` from the same argument.

    It is imported on need: Zarr takes 0.4 s to load, and SciPy's readers as long.
    """

    in_memory: bool = False

    def open(self, item: Any) -> Tree | Table:
        return resolve_name(f"streampca.{self.opener}")(item)


def is_shown(name: str) -> bool:
    """Not hidden, nor one of Spark's notes such as _SUCCESS."""
    return not re.search(r"(^|/)[._]", name)


def _starts_with(*signatures: bytes) -> Callable[[Probe], bool]:
    return lambda probe: probe.head.startswith(signatures)


def _object_of(module: str, *classes: str) -> Callable[[Any], bool]:
    return lambda item: is_instance(item, module, *classes)


def _is_polars(item: Any) -> bool:
    """Without pyarrow, which polars does not need, its frame is read as an array."""
    return is_instance(item, "polars", "DataFrame") and find_spec("pyarrow") is not None


def _is_series_of_vectors(item: Any) -> bool:
    if not is_instance(item, "pandas", "Series") or item.dtype.kind != "O":
        return False
    return any(isinstance(cell, list | tuple | np.ndarray) for cell in item.dropna().iloc[:1])


def _is_arrow_vectors(item: Any) -> bool:
    if is_instance(item, "polars", "Series"):
        return item.dtype.is_nested() and find_spec("pyarrow") is not None
    is_arrow = is_instance(item, "pyarrow", "Array", "ChunkedArray")
    return is_arrow and getattr(item.type, "storage_type", item.type).num_fields > 0


def _is_hdf5(probe: Probe) -> bool:
    """The signature lies behind a user block of 0, 512, 1024, … bytes."""
    size, offset = probe.stream.seek(0, os.SEEK_END) if probe.is_file else 0, 0
    while offset < size:
        probe.stream.seek(offset)
        if probe.stream.read(8) == _HDF5:
            return True
        offset = max(512, 2 * offset)
    return False


def _is_pandas_hdf5(probe: Probe) -> bool:
    if not probe.head.startswith(_HDF5) or "PYTABLES_FORMAT_VERSION" not in probe.hdf5.attrs:
        return False
    from .._formats.tables.pandas_hdf5 import has_frames

    return has_frames(probe.hdf5, probe.dataset)


def _is_matlab_5(probe: Probe) -> bool:
    return probe.head[124:] in (b"\x00\x01IM", b"\x01\x00MI")


def _is_matlab_73(probe: Probe) -> bool:
    return probe.head.startswith(b"MATLAB 7.3") and _is_hdf5(probe)


def _is_matlab_4(probe: Probe) -> bool:
    """It has no signature, but starts with a small number."""
    named, head = probe.file.name.lower().endswith(".mat"), probe.head
    return named and 0 in head[:4] and any(head[:20]) and not other_format(probe)


def _is_zarr(probe: Probe) -> bool:
    file = probe.file
    if probe.is_file:
        return any(name.name in ZARR_METADATA for name in probe.zipped or ())
    if any(file.inside(name).is_file() for name in ZARR_METADATA):
        return True
    # A root may have no metadata; a folder of stores, each named .zarr, is not one.
    names = [name for name in file.subfolders() if not name.endswith(".zarr")]
    groups = map(file.inside, names[:_GROUPS] if file.remote else names)
    return any(group.inside(name).is_file() for group in groups for name in ZARR_METADATA)


def _is_npz(probe: Probe) -> bool:
    return probe.zipped is not None and all(name.suffix == ".npy" for name in probe.zipped)


def _is_safetensors(probe: Probe) -> bool:
    """The length of its header in eight bytes, and then JSON."""
    return probe.head[4:9] == b"\0\0\0\0{"


def _is_arrow(probe: Probe) -> bool:
    """A stream starts with a mark, and then the length and the root of its first message."""
    return bool(re.match(rb"(?s)ARROW1\0\0|\xff{4}...\0[^\0]\0\0\0", probe.head))


def _is_saved_dataset(probe: Probe) -> bool:
    def has(name: str) -> bool:
        return probe.file.inside(name).is_file()

    is_one = bool(probe.members) and has("state.json") and has("dataset_info.json")
    return is_one or "dataset_dict.json" in probe.members


def _is_parquet_folder(probe: Probe) -> bool:
    return bool(probe.members) and all(name.endswith(".parquet") for name in probe.members)


def _is_matrix_market(probe: Probe) -> bool:
    """Or Cell Ranger's folder, which before version 3 had another within it for the genome."""
    if probe.is_file:
        return (probe.content if suffixes(probe.file)[1] else probe.head).startswith(
            b"%%MatrixMarket"
        )
    return len(probe.matrices) == 1 and any("barcodes" in name for name in probe.members)


def _is_text(probe: Probe) -> bool:
    """It has no signature, so the suffix decides, with the content where the suffix is vague."""
    suffix = suffixes(probe.file)[0]
    if not probe.is_file or suffix not in _TEXT + _TEXT_OR_BINARY or other_format(probe):
        return False
    with unpacked(probe.file) as stream:
        start = stream.read(512)
    printable = bool(start) and min(start) >= ord("\t")
    return suffix in _TEXT or (printable and not start.startswith((b"{", b"[", b"<")))


# The first row that recognises the data opens it, so special cases come before general ones, and
# formats that have no signature come last.
FORMATS = (
    InputFormat(".npy", _starts_with(b"\x93NUMPY"), "_stores.npy:NpyTree"),
    InputFormat(
        "NetCDF", _starts_with(b"CDF\1", b"CDF\2", b"CDF\5"), "_formats.climate.netcdf:NetcdfTree"
    ),
    InputFormat("MATLAB", _is_matlab_5, "_formats.matlab.version_5:MatlabTree"),
    InputFormat("MATLAB", _is_matlab_73, "_stores.hdf5.tree:matlab_tree"),
    InputFormat("", _is_pandas_hdf5, "_formats.tables.pandas_hdf5:StoredFrames"),
    InputFormat("HDF5, AnnData", _is_hdf5, "_stores.hdf5.tree:hdf5_tree"),
    InputFormat(
        "images (PNG and the like), TIFF",
        _starts_with(*TIFF_SIGNATURES),
        "_formats.images.tiff:TiffTree",
    ),
    InputFormat("Zarr", _is_zarr, "_stores.zarr.tree:zarr_tree"),
    InputFormat(".npz", _is_npz, "_stores.npy:NpzTree"),
    InputFormat("Parquet", _starts_with(b"PAR1"), "_formats.tables.parquet:ParquetTable"),
    InputFormat("Parquet", _is_parquet_folder, "_formats.tables.folders:parquet_folder"),
    InputFormat("Arrow", _is_arrow, "_formats.tables.arrow_file:ArrowFileTable"),
    InputFormat("Arrow", _is_saved_dataset, "_formats.tables.folders:saved_dataset"),
    InputFormat("safetensors", _is_safetensors, "_formats.embeddings.safetensors:SafetensorsTree"),
    InputFormat(
        "PLINK .bed", _starts_with(b"l\x1b\0", b"l\x1b\1"), "_formats.genotypes.plink:PlinkTree"
    ),
    InputFormat(
        "Matrix Market", _is_matrix_market, "_formats.cells.matrix_market:MatrixMarketTree"
    ),
    InputFormat("MATLAB", _is_matlab_4, "_formats.matlab.version_5:MatlabTree"),
    InputFormat("CSV or TSV", _is_text, "_formats.tables.text:TextTable"),
    InputFormat(
        "", _object_of("h5py", "Dataset", "Group"), "_stores.hdf5.tree:live_tree", in_memory=True
    ),
    InputFormat(
        "", _object_of("zarr", "Array", "Group"), "_stores.zarr.tree:live_tree", in_memory=True
    ),
    InputFormat(
        "",
        _object_of("anndata", "AnnData"),
        "_formats.cells.anndata_object:AnnDataTree",
        in_memory=True,
    ),
    InputFormat(
        "", _object_of("pandas", "DataFrame"), "_formats.tables.frames:FrameTable", in_memory=True
    ),
    InputFormat(
        "",
        _object_of("pyarrow", "Table", "RecordBatch"),
        "_formats.tables.arrow_memory:HeldArrowTable",
        in_memory=True,
    ),
    InputFormat("", _is_polars, "_formats.tables.arrow_memory:PolarsTable", in_memory=True),
    InputFormat("", _is_series_of_vectors, "_formats.tables.frames:series_table", in_memory=True),
    InputFormat("", _is_arrow_vectors, "_formats.tables.arrow_memory:column_table", in_memory=True),
)


@contextmanager
def open_file(file: File, dataset: str | None = None) -> Iterator[Tree | Table]:
    with faults(file.name), ExitStack() as stack:
        probe = Probe(file, dataset, stack)
        if not (format_ := _format_of(probe)):
            raise unreadable(probe, _listed(), is_read)
        yield format_.open(probe)


@contextmanager
def open_item(item: Any, dataset: str | None = None) -> Iterator[Tree | Table | None]:
    """A `File` or the caller's object; None for an object of no format, such as a plain array."""
    if isinstance(item, File):
        with open_file(item, dataset) as opened:
            yield opened
    else:
        yield next(
            (row.open(item) for row in FORMATS if row.in_memory and row.recognises(item)), None
        )


def _format_of(probe: Probe) -> InputFormat | None:
    return next((row for row in FORMATS if not row.in_memory and row.recognises(probe)), None)


def is_read(file: File) -> bool:
    """Whether any format recognises a file or folder."""
    with ExitStack() as stack:
        return _format_of(Probe(file, None, stack)) is not None


def _listed() -> str:
    names = {name for row in FORMATS if row.names for name in row.names.split(", ")}
    *others, last = sorted(names, key=lambda name: name.lstrip(".").lower())
    return f"{', '.join(others)} and {last}"
