"""The data sets: generated once from a seed, block by block, and kept in a folder."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np

Size = float | Literal["tiny"]

RANK = 256
NOISE = 0.2
DENSITY = 0.05
SUFFIXES = {"hdf5": ".h5", "gzip": "-gzip.h5", "zarr": ".zarr", "npy": ".npy", "csr": ".h5ad"}


@dataclass(frozen=True)
class Workload:
    rows: int
    features: int
    dtype: str
    k: int
    storage: str = "hdf5"

    def __str__(self) -> str:
        return f"{self.rows:,} × {self.features:,} {self.dtype}, {self.storage}, k = {self.k}"

    @property
    def wide(self) -> bool:
        return self.features > self.rows

    @property
    def stem(self) -> str:
        """Workloads with one stem hold the same values."""
        return f"{self.rows}x{self.features}-{'sparse' if self.storage == 'csr' else self.dtype}"

    def path(self, folder: Path) -> Path:
        return folder / f"{self.stem}{SUFFIXES[self.storage]}"

    def scaled(self, size: Size) -> "Workload":
        """That fraction of the values, with wide data staying wide and tall data tall."""
        if size == "tiny":
            rows, features = (100, 1500) if self.wide else (min(self.rows // 50, 5000), 48)
            return replace(self, rows=max(rows, 100), features=features, k=8)
        if self.wide:
            rows, features = (round(side * size**0.5) for side in (self.rows, self.features))
            return replace(self, rows=max(rows, 2 * self.k), features=max(features, 4 * self.k))
        return replace(self, rows=max(round(self.rows * size), self.features))


FACES = Workload(1_000_000, 1024, "uint8", k=100)
EMBEDDINGS = Workload(500_000, 768, "float32", k=100)
NARROW = Workload(6_000_000, 64, "float32", k=16)
GZIP = Workload(250_000, 1024, "uint8", k=100, storage="gzip")
ZARR = replace(EMBEDDINGS, storage="zarr")
WIDE = Workload(16_000, 65_536, "uint8", k=50)
FEW_SAMPLES = Workload(1000, 1_000_000, "uint8", k=50)
SPARSE = Workload(500_000, 2000, "float32", k=50, storage="csr")


def loadings(features: int, rng: np.random.Generator) -> np.ndarray:
    """Orthogonal rows whose squared lengths fall as 1/i and give a mean variance of 1."""
    rank = min(RANK, features)
    basis = np.linalg.qr(rng.standard_normal((features, rank), dtype=np.float32))[0].T
    variances = 1 / np.arange(1, rank + 1, dtype=np.float32)
    return np.sqrt(variances * features / variances.sum())[:, None] * basis


def blocks(workload: Workload) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    signal = loadings(workload.features, rng)
    step = max(16, 2**24 // workload.features)
    for start in range(0, workload.rows, step):
        rows = min(step, workload.rows - start)
        x = rng.standard_normal((rows, len(signal)), dtype=np.float32) @ signal
        x += NOISE * rng.standard_normal(x.shape, dtype=np.float32)
        if workload.storage == "csr":
            yield x * (x > np.quantile(x[::8], 1 - DENSITY))
        elif workload.dtype == "uint8":
            yield np.rint(128 + 35 * x).clip(0, 255).astype(np.uint8)
        else:
            yield x + 0.5


def generate(workload: Workload, folder: Path) -> None:
    """Write the workload's file unless it is there. It gets its name only when complete."""
    path = workload.path(folder)
    if path.exists():
        return
    staging = folder / "unfinished"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    _write(workload, workload.path(staging))
    workload.path(staging).rename(path)
    staging.rmdir()


def _write(workload: Workload, path: Path) -> None:
    shape, dtype = (workload.rows, workload.features), workload.dtype
    if workload.storage == "npy":
        _fill(np.lib.format.open_memmap(path, "w+", dtype, shape), workload)
    elif workload.storage == "zarr":
        import zarr

        # Zarr's default codec is zstd.
        _fill(zarr.create_array(path, shape=shape, dtype=dtype, chunks=(4096, shape[1])), workload)
    elif workload.storage == "csr":
        _write_anndata(workload, path)
    else:
        chunks = (min(1024, workload.rows), workload.features)
        gzip = {"chunks": chunks, "compression": 1} if workload.storage == "gzip" else {}
        with h5py.File(path, "w") as file:
            _fill(file.create_dataset("X", shape, dtype, **gzip), workload)


def _fill(array: Any, workload: Workload) -> None:
    start = 0
    for block in blocks(workload):
        array[start : start + len(block)] = block
        start += len(block)


def _write_anndata(workload: Workload, path: Path) -> None:
    import scipy.sparse

    matrix = scipy.sparse.vstack([scipy.sparse.csr_array(block) for block in blocks(workload)])
    with h5py.File(path, "w") as file:
        file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        group.attrs["shape"] = matrix.shape
        for name in ("data", "indices", "indptr"):
            # Resizable and so chunked, as anndata writes them.
            group.create_dataset(name, data=getattr(matrix, name), maxshape=(None,))
        for name, count in zip(("obs", "var"), matrix.shape, strict=True):
            frame = file.create_group(name)
            frame.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.2.0"})
            frame.attrs.update({"_index": "_index", "column-order": []})
            frame["_index"] = [f"{name}{number}" for number in range(count)]
            frame["_index"].attrs.update(
                {"encoding-type": "string-array", "encoding-version": "0.2.0"}
            )


def matrix(path: Path) -> Any:
    """A workload's file as something to slice, by the format's own library."""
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
