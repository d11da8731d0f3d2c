"""The data sets: generated once from a seed, block by block, and kept in a folder."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .storage import LAYOUTS, matrix

Size = float | Literal["tiny"]

RANK = 256
NOISE = 0.2
DENSITY = 0.05
COUNT_DENSITY, CELL_TYPES = 0.04, 64


@dataclass(frozen=True)
class Workload:
    """A data set to fit.

    A subclass can define other data with `stem`, `path`, `write`, `matrix`.
    """

    rows: int
    features: int
    dtype: str
    k: int
    storage: str = "hdf5"  # a key of `LAYOUTS`
    counts: bool = False  # counts of molecules, as in single-cell data
    steps: str = ""

    def __str__(self) -> str:
        data = f"{self.rows:,} × {self.features:,} {self.dtype}, {self.storage}, k = {self.k}"
        return f"{data}, {self.steps}" if self.steps else data

    @property
    def wide(self) -> bool:
        return self.features > self.rows

    @property
    def stem(self) -> str:
        """The file's name without a suffix. Workloads with the same stem hold the same values."""
        kind = "sparse" if self.storage == "csr" else self.dtype
        return f"{self.rows}x{self.features}-{'counts' if self.counts else kind}"

    def path(self, folder: Path) -> Path:
        return folder / f"{self.stem}{LAYOUTS[self.storage].suffix}"

    def write(self, path: Path) -> None:
        LAYOUTS[self.storage].write(path, (self.rows, self.features), self.dtype, blocks(self))

    def matrix(self, path: Path) -> Any:
        """Return the values that were written, as an object that the oracle can slice."""
        x = matrix(path)
        return x if x.ndim == 2 else x[:].reshape(self.rows, self.features)

    def scaled(self, size: Size) -> "Workload":
        """Return a workload with the fraction `size` of the values. It stays wide or tall."""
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
AUTO_CHUNKS = replace(EMBEDDINGS, rows=250_000, storage="auto-chunks")
SAMPLE_CHUNKS = replace(AUTO_CHUNKS, storage="sample-chunks")
ZARR_DEFAULT = replace(AUTO_CHUNKS, storage="zarr-default")
LZF_IMAGES = replace(GZIP, storage="lzf-images")
GZIP_IMAGES = replace(GZIP, storage="gzip-images")
WIDE = Workload(16_000, 65_536, "uint8", k=50)
FEW_SAMPLES = Workload(1000, 1_000_000, "uint8", k=50)
SPARSE = Workload(500_000, 2000, "float32", k=50, storage="csr")
CELLS = Workload(
    200_000,
    20_000,
    "float32",
    50,
    "csr",
    counts=True,
    steps="total=1e4,log1p,variable=2000,zscore=10",
)

# These are loaded before the clock starts.
UINT16 = Workload(200_000, 768, "uint16", k=100, storage="npy")
FEW_EMBEDDINGS = Workload(50_000, 384, "float32", k=100, storage="npy")
ARRAYS = [
    Workload(rows, features, dtype, k=features // 10, storage="npy")
    for rows, features in [(100_000, 100), (1_000_000, 100), (10_000, 1000), (100_000, 1000)]
    for dtype in ("float32", "float64")
]


def loadings(features: int, rng: np.random.Generator) -> np.ndarray:
    """Return orthogonal rows whose squared lengths fall as 1/i and give a mean variance of 1."""
    rank = min(RANK, features)
    basis = np.linalg.qr(rng.standard_normal((features, rank), dtype=np.float32))[0].T
    variances = 1 / np.arange(1, rank + 1, dtype=np.float32)
    return np.sqrt(variances * features / variances.sum())[:, None] * basis


def blocks(workload: Workload) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    if workload.counts:
        yield from _counts(workload, rng)
        return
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
        elif workload.dtype == "uint16":  # 12 bits, as from a camera
            yield np.rint(2048 + 560 * x).clip(0, 4095).astype(np.uint16)
        else:
            yield x.astype(workload.dtype, copy=False) + 0.5


def _counts(workload: Workload, rng: np.random.Generator) -> Iterator[Any]:
    """Yield blocks of counts. Each cell draws molecules from the profile of its cell type."""
    import scipy.sparse

    d, shape = workload.features, (CELL_TYPES, workload.features)
    raised = rng.random(shape) < 0.02
    shares = rng.lognormal(0, 1.5, d) * np.exp(raised * rng.exponential(1, shape).clip(max=4))
    shares /= shares.sum(axis=1, keepdims=True)
    molecules = np.stack([rng.choice(d, 2**18, p=each).astype(np.int32) for each in shares])
    depths = np.geomspace(10, 10 * d, 400)
    densities = [-np.expm1(-depth * shares[:4]).mean() for depth in depths]
    depth = max(np.interp(COUNT_DENSITY, densities, depths), 50)
    for start in range(0, workload.rows, 4096):
        rows = min(4096, workload.rows - start)
        sizes = np.ceil(depth * rng.lognormal(0, 0.3, rows)).astype(np.int32)
        types = np.repeat(rng.integers(CELL_TYPES, size=rows), sizes)
        genes = molecules[types, rng.integers(2**18, size=len(types))]
        ends = np.r_[0, sizes.cumsum()].astype(np.int32)
        block = scipy.sparse.csr_array((np.ones(len(genes), np.float32), genes, ends), (rows, d))
        block.sum_duplicates()
        yield block


def generate(workload: Workload, folder: Path) -> None:
    """Write the workload's file unless it exists. The file gets its name only when complete."""
    path = workload.path(folder)
    if path.exists():
        return
    staging = folder / f"unfinished-{path.name}"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    workload.write(workload.path(staging))
    for written in sorted(staging.iterdir(), key=lambda each: each.name == path.name):
        written.rename(folder / written.name)
    staging.rmdir()
