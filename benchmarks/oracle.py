"""The correct variances, from two passes in float64 that use nothing of streampca."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from numpy.typing import ArrayLike

from .contenders import variable_genes
from .workloads import Workload

TILE = 4096  # OpenBLAS's threaded symmetric product crashes from about 15,000 columns
BLOCK_VALUES = 2**25


def cached_variances(workload: Workload, folder: Path) -> np.ndarray:
    path = folder / f"{workload.stem}{workload.steps}-top{workload.k}.oracle.npy"
    if not path.exists():
        x = _after_steps(workload.matrix(workload.path(folder)), workload)
        np.save(path, variances(x, workload.k))
    return np.load(path)


class _Mapped:
    """Rows that go through a function as they are read."""

    def __init__(self, x: Any, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.x, self.function, self.shape = x, function, x.shape

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.function(_dense(self.x[rows]))


def _after_steps(x: Any, workload: Workload) -> Any:
    if workload.steps == "l2":
        return _Mapped(x, lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True))
    if not workload.counts:
        return x
    import anndata

    cells = anndata.AnnData(scipy.sparse.csr_matrix(x, dtype=np.float64))
    x = variable_genes(cells).X
    n, mean = x.shape[0], x.mean(axis=0).A1
    std = np.sqrt((x.power(2).sum(axis=0).A1 - n * mean**2) / (n - 1))
    return _Mapped(x, lambda rows: np.clip((rows - mean) / np.where(std > 0, std, 1), -10, 10))


def variances(x: Any, k: int) -> np.ndarray:
    """Return the top k eigenvalues of the covariance or, if it is smaller, of the Gram matrix."""
    size = min(x.shape)
    scatter = np.zeros((size, size))
    tiles = [slice(start, start + TILE) for start in range(0, size, TILE)]
    for block in _centred_rows(x) if size == x.shape[1] else _centred_columns(x):
        for count, i in enumerate(tiles, 1):
            for j in tiles[:count]:
                scatter[i, j] += block[:, i].T @ block[:, j]
    if len(tiles) == 1:
        values = scipy.linalg.eigvalsh(scatter, lower=True)
    else:
        for count, i in enumerate(tiles):
            for j in tiles[:count]:
                scatter[j, i] = scatter[i, j].T
        # Lanczos to machine precision: a full reduction of 16,000 columns takes many minutes.
        values = scipy.sparse.linalg.eigsh(scatter, k, tol=0, return_eigenvectors=False)
    return np.sort(values)[::-1][:k] / (x.shape[0] - 1)


def relative_error(found: ArrayLike, wanted: np.ndarray) -> float:
    return float(np.max(abs(np.asarray(found, dtype=np.float64) / wanted - 1)))


def _centred_rows(x: Any) -> Iterator[np.ndarray]:
    rows, features = x.shape
    step = BLOCK_VALUES // features
    starts = range(0, rows, step)
    mean = sum(_dense(x[start : start + step]).sum(axis=0) for start in starts) / rows
    for start in starts:
        yield _dense(x[start : start + step]) - mean


def _centred_columns(x: Any) -> Iterator[np.ndarray]:
    rows, features = x.shape
    step = BLOCK_VALUES // rows
    for start in range(0, features, step):
        block = _dense(x[:, start : start + step])
        yield (block - block.mean(axis=0)).T


def _dense(block: Any) -> np.ndarray:
    return np.asarray(block.toarray() if scipy.sparse.issparse(block) else block, np.float64)
