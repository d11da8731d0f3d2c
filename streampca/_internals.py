"""Holds every use of another library's private interface, for needs that no public one meets.

`tests/test_internals.py` pins them, so that a new version that breaks one says which.
"""

# ruff: noqa: SLF001

import sys
from collections.abc import Coroutine
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import IO, Any, TypeVar

T = TypeVar("T")

_DECOMPRESSORS = {
    "gzip": (
        "deflate._deflate",
        (
            "libdeflate_alloc_decompressor",
            "libdeflate_zlib_decompress",
            "libdeflate_free_decompressor",
        ),
    ),
    "zstd": ("numcodecs.zstd", ("ZSTD_createDCtx", "ZSTD_decompressDCtx", "ZSTD_freeDCtx")),
}


def is_instance(data: object, module: str, *names: str) -> bool:
    """Test an object's class without importing its library, which is loaded if it made one."""
    loaded = sys.modules.get(module)
    return any(isinstance(data, getattr(loaded, name, ())) for name in names)


def on_zarr_loop(call: Coroutine[Any, Any, T]) -> T:
    """Run a Zarr store's coroutine, and return its result.

    It must run on Zarr's own event loop, to which the store's connections belong.
    """
    from zarr.core.sync import sync

    return sync(call)


def zip_store(stream: IO[bytes]) -> Any:
    """Return a store that reads an open zip file. Zarr 3.1 takes only a path for one."""
    from zarr.storage import ZipStore

    store: Any = ZipStore("archive", mode="r")
    store.path = stream  # it is handed to `zipfile`, which takes either
    on_zarr_loop(store._open())
    return store


def stored_objects(store: Any, key: str) -> dict[str, Any]:
    """Return the current size, time and tag of each object below a key of an `FsspecStore`."""
    store.fs.invalidate_cache()
    return on_zarr_loop(store.fs._find(f"{store.path}/{key}".rstrip("/"), detail=True))


def h5py_lock() -> AbstractContextManager[Any]:
    """Return the lock that h5py holds in each of its calls. One thread may take it again."""
    from h5py._objects import phil

    return phil


@cache
def decompressor_functions(name: str) -> tuple[int, ...]:
    """Return the addresses of the C functions that allocate, use and free a decompressor.

    `deflate` has the C library for "gzip" built in, and numcodecs has that for "zstd", but their
    Python functions take the GIL for each chunk. The addresses are zeros for any other name, and
    if a package's build hides the functions.
    """
    import ctypes

    try:
        module, functions = _DECOMPRESSORS[name]
        library = ctypes.CDLL(import_module(module).__file__)
        found = [getattr(library, function) for function in functions]
    except (KeyError, ImportError, OSError, AttributeError):
        return 0, 0, 0
    return tuple(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in found)


def empty_chunk(array: Any) -> Any:
    """Return an empty array of the same class as a Dask array's chunks."""
    return array._meta


def is_loaded(variable: Any) -> bool:
    """Return whether an xarray variable's values are in memory, without loading them."""
    return variable._in_memory


def unloaded_values(variable: Any) -> Any:
    """Return the object from which an xarray variable reads its values."""
    return variable._data


def netcdf_place(wrapper: Any) -> tuple[Any, str]:
    """Return the path and dataset behind xarray's wrapper of a NetCDF variable, for any engine.

    xarray's public way to the path opens the file, and a Dask graph may have thousands of files.
    """
    store = wrapper.datastore
    arguments = getattr(getattr(store, "_manager", None), "_args", ())
    path = arguments[0] if arguments else getattr(store, "_filename", None)
    return path, f"{getattr(store, '_group', None) or ''}/{wrapper.variable_name}"


def pytables_place(leaf: Any) -> tuple[Any, str]:
    """Return a PyTables leaf's open file and its path there.

    These names look private, but PyTables documents them.
    """
    return leaf._v_file, leaf._v_pathname


def close_unsubmitted(job: Any) -> None:
    """Mark as closed a job that the queue refused.

    dask-jobqueue leaves such a job open, and its cluster then cannot close.
    """
    job.status = type(job.status).closed
