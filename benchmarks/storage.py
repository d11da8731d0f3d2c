"""The layouts in which a workload can be stored, and how each is written and opened."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from math import gcd
from pathlib import Path
from typing import Any

import h5py
import numpy as np

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    suffix: str
    write: Callable[[Path, Shape, str, Iterable[Any]], None]  # takes the shape, dtype and blocks
    codec: str = ""  # the name in imagecodecs of the chunks' compression


def _hdf5(
    path: Path,
    shape: Shape,
    dtype: str,
    blocks: Iterable[np.ndarray],
    *,
    images: bool = False,
    chunk_rows: int = 0,
    **options: Any,
) -> None:
    """Write a dataset with h5py's `options`. With `images`, 1,024 features become 32 × 32."""
    rows, features = shape
    width = gcd(features, 32)
    sample = (features // width, width) if images else (features,)
    if chunk_rows:
        options["chunks"] = (min(chunk_rows, rows), *sample)
    with h5py.File(path, "w") as file:
        _fill(file.create_dataset("X", (rows, *sample), dtype, **options), blocks)


def _zarr(
    path: Path, shape: Shape, dtype: str, blocks: Iterable[np.ndarray], *, chunk_rows: int = 0
) -> None:
    import zarr

    chunks = (chunk_rows, shape[1]) if chunk_rows else "auto"
    _fill(zarr.create_array(path, shape=shape, dtype=dtype, chunks=chunks), blocks)


def _npy(path: Path, shape: Shape, dtype: str, blocks: Iterable[np.ndarray]) -> None:
    _fill(np.lib.format.open_memmap(path, "w+", dtype, shape), blocks)


def _fill(array: Any, blocks: Iterable[np.ndarray]) -> None:
    """Write the blocks in whole chunks, so that no chunk is read back and compressed again."""
    chunk_rows = (getattr(array, "chunks", None) or [1])[0]
    start, waiting = 0, np.empty((0, *array.shape[1:]), array.dtype)
    for block in blocks:
        waiting = np.concatenate([waiting, block.reshape(-1, *array.shape[1:])])
        is_last = start + len(waiting) == array.shape[0]
        rows = len(waiting) if is_last else len(waiting) // chunk_rows * chunk_rows
        array[start : start + rows] = waiting[:rows]
        start, waiting = start + rows, waiting[rows:]


def _anndata(path: Path, shape: Shape, dtype: str, blocks: Iterable[Any]) -> None:
    import scipy.sparse

    matrix = scipy.sparse.vstack([scipy.sparse.csr_array(block, dtype=dtype) for block in blocks])
    with h5py.File(path, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        group.attrs["shape"] = shape
        for name in ("data", "indices", "indptr"):
            # Resizable and so chunked, as anndata writes them.
            group.create_dataset(name, data=getattr(matrix, name), maxshape=(None,))
        for name, count in zip(("obs", "var"), shape, strict=True):
            frame = file.create_group(name)
            frame.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.2.0"})
            frame.attrs.update({"_index": "_index", "column-order": []})
            frame["_index"] = [f"{name}{number}" for number in range(count)]
            frame["_index"].attrs.update(
                {"encoding-type": "string-array", "encoding-version": "0.2.0"}
            )


# Where a layout gives no `chunk_rows`, the library chooses the chunks, if there are any.
LAYOUTS = {
    "hdf5": Layout(".h5", _hdf5),
    "auto-chunks": Layout("-auto-chunks.h5", partial(_hdf5, chunks=True)),
    "sample-chunks": Layout("-sample-chunks.h5", partial(_hdf5, chunk_rows=1)),
    "lzf-images": Layout(
        "-lzf-images.h5", partial(_hdf5, images=True, chunk_rows=1, compression="lzf"), "lzf"
    ),
    "gzip-images": Layout(
        "-gzip-images.h5", partial(_hdf5, images=True, compression="gzip"), "deflate"
    ),
    "gzip": Layout("-gzip.h5", partial(_hdf5, chunk_rows=1024, compression=1), "deflate"),
    "zarr": Layout(".zarr", partial(_zarr, chunk_rows=4096), "zstd"),
    "zarr-default": Layout("-default.zarr", _zarr, "zstd"),
    "npy": Layout(".npy", _npy),
    "csr": Layout(".h5ad", _anndata),
}


def matrix(path: Path) -> Any:
    """Open a file with its format's own library, as an object that can be sliced."""
    if path.suffix == ".npy":
        return np.load(path, mmap_mode="r")
    if path.suffix == ".zarr":
        import zarr

        stored = zarr.open(path, mode="r")
        return stored if isinstance(stored, zarr.Array) else next(stored.array_values())
    file = h5py.File(path)
    if path.suffix == ".h5ad":
        import scipy.sparse

        stored = file["X"]
        parts = stored["data"][:], stored["indices"][:], stored["indptr"][:]
        return scipy.sparse.csr_array(parts, shape=stored.attrs["shape"])
    return max(file.values(), key=lambda dataset: dataset.size)


def compressed_chunks(path: Path) -> list[bytes]:
    """Return the stored bytes of the compressed chunks of a Zarr array or an HDF5 file.

    HDF5 stores a chunk as it is if LZF cannot make it smaller. Such chunks are left out.
    """
    if path.suffix == ".zarr":
        return [part.read_bytes() for part in (path / "c").rglob("*") if part.is_file()]
    chunks: list[Any] = []
    matrix(path).id.chunk_iter(chunks.append)
    stored = path.read_bytes()
    return [stored[c.byte_offset : c.byte_offset + c.size] for c in chunks if not c.filter_mask]
