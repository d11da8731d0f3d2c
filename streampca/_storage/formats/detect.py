"""Which format a file has, by its content."""

import os
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from ..._errors import InputError
from ..files import File
from ..tree import Tree

Opener = Callable[[File], AbstractContextManager[Tree]]

_HDF5 = b"\x89HDF\r\n\x1a\n"
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
_SUPPORTED = "HDF5, NetCDF, AnnData, Zarr, MATLAB, .npy, .npz, Parquet and CSV or TSV"
_MATLAB_AGAIN = 'not a MATLAB file. In Octave, save it again with save("-v7", …)'
_SPREADSHEET = "a spreadsheet. Save the sheet as CSV"
_OTHERS = {
    b"Octave-1-": f"in Octave's own binary format, {_MATLAB_AGAIN}",
    b"# Created by Octave": f"in Octave's own text format, {_MATLAB_AGAIN}",
    b"\x0e\x03\x13\x01": "HDF4. Convert it with h4toh5",
    b"GRIB": "GRIB. Convert it to NetCDF",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run git lfs pull",
    b"<!DOCTYPE html": "a web page, as a failed download leaves. Download it again",
    b"<!doctype html": "a web page, as a failed download leaves. Download it again",
    b"%%MatrixMarket": "Matrix Market text. Load it with scipy.io.mmread",
    b"ARROW1": "a Feather (Arrow) file. Save it as Parquet",
    b"\xd0\xcf\x11\xe0": _SPREADSHEET,
    b"SIMPLE  =": "FITS",
    b"II*\0": "a TIFF image",
    b"MM\0*": "a TIFF image",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"SQLite format 3": "an SQLite database",
    b"\x80\x02": "a Python pickle, which is never loaded",
    b"\x80\x03": "a Python pickle, which is never loaded",
    b"\x80\x04": "a Python pickle, which is never loaded",
    b"\x80\x05": "a Python pickle, which is never loaded",
}
_ARCHIVES = {b"PK\x03\x04": "a zip archive", b"\x1f\x8b": "compressed with gzip"}


def detect(file: File) -> Opener | None:
    """What opens the file as a tree of arrays; None if it may be a table, or nothing known."""
    # A web server answers for a folder with a page.
    if not file.is_file() or (file.remote and file.name.rstrip("/").endswith(".zarr")):
        return _opener("zarr") if _is_zarr(file) else None
    with file.open() as stream:
        head = stream.read(128)
        if head.startswith(b"\x93NUMPY"):
            return _opener("npy")
        if head.startswith((b"CDF\x01", b"CDF\x02", b"CDF\x05")):
            return _opener("netcdf")
        if head[124:] in (b"\x00\x01IM", b"\x01\x00MI"):
            return _opener("matlab")
        if _is_hdf5(stream):
            return _opener("matlab_hdf5" if head.startswith(b"MATLAB 7.3") else "hdf5")
        if head.startswith(b"PK") and zipfile.is_zipfile(stream):
            names = [PurePosixPath(name) for name in zipfile.ZipFile(stream).namelist()]
            if any(name.name in ZARR_METADATA for name in names):
                if file.remote:
                    raise InputError(f"{file.name} is zipped Zarr, read from disk. Download it.")
                return _opener("zarr")
            if all(name.suffix == ".npy" for name in names):
                return _opener("npy", "npz")
            if {"xl/workbook.xml", "content.xml"} & set(map(str, names)):
                raise _unsupported(file, _SPREADSHEET)
    for signature, what in _OTHERS.items():
        if head.startswith(signature):
            raise _unsupported(file, what)
    # Version 4 has no signature, but starts with a small number.
    is_version_4 = file.name.lower().endswith(".mat") and 0 in head[:4] and any(head[:20])
    return _opener("matlab") if is_version_4 else None


def unknown(file: File) -> InputError:
    """What to say of a path that is neither a tree of arrays nor a table."""
    if not file.exists():
        both = not file.remote and ":/" in file.name
        advice = "Give the file alone, and its array as `dataset=`" if both else "Check the path"
        return InputError(f"{file.name} does not exist. {advice}.")
    if not file.is_file():
        return InputError(
            f"{file.name} is a folder, but not a Zarr store. To join the files in it, give a "
            f"pattern such as {file.name.rstrip('/')}/{_pattern(file)}."
        )
    with file.open() as stream:
        head = stream.read(8)
    what = "of no known format, or its start is damaged" if head else "empty"
    for signature, archive in _ARCHIVES.items():
        if head.startswith(signature):
            what = f"{archive} that holds no known format, or is truncated. Try unpacking it"
    return _unsupported(file, what)


def _unsupported(file: File, what: str) -> InputError:
    return InputError(f"{file.name} is {what}. streampca reads {_SUPPORTED}.")


def _pattern(folder: File) -> str:
    """For the commonest kind of file in it, such as the parts of a Parquet dataset."""
    paths = (PurePosixPath(name) for name, _ in islice(folder.listing(), 100))
    patterns = ["**/" * (len(p.parts) > 1) + f"*{p.suffix}" for p in paths if p.name[0] not in "._"]
    return max(patterns, key=patterns.count, default="*.h5")


def _opener(module: str, name: str = "") -> Opener:
    """Imported on need: Zarr takes 0.4 s to load, and SciPy's readers as long."""
    return getattr(import_module(f"{__package__}.{module}"), f"{name or module}_tree")


def _is_hdf5(stream: IO[bytes]) -> bool:
    """The signature lies behind a user block of 0, 512, 1024, … bytes."""
    size, offset = stream.seek(0, os.SEEK_END), 0
    while offset < size:
        stream.seek(offset)
        if stream.read(8) == _HDF5:
            return True
        offset = max(512, 2 * offset)
    return False


def _is_zarr(folder: File) -> bool:
    if folder.remote:
        return any(File.at(f"{folder.path.rstrip('/')}/{name}").is_file() for name in ZARR_METADATA)
    if any(Path(folder.path, name).is_file() for name in ZARR_METADATA):
        return True
    # A root may have no metadata; a folder of stores, each named .zarr, is not one.
    inner = (path for name in ZARR_METADATA for path in Path(folder.path).glob(f"*/{name}"))
    return any(path.parent.suffix != ".zarr" for path in inner)
