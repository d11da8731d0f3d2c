"""One function for each way to do a job. Each imports only what it needs.

The whole function is timed, including its reading, unless it returns "seconds" itself. The
functions that work on an array in memory do so. A function that finds variances returns them too.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import h5py
import numpy as np

from .storage import matrix
from .workloads import Workload

CORES = len(os.sched_getaffinity(0))

# A call on an array in memory is repeated until either limit is reached.
REPEAT_SECONDS, REPEAT_CALLS = 0.5, 200

Answer = dict[str, Any]


class Skipped(Exception):
    """The contender cannot run on this machine. The message says why."""


@dataclass(frozen=True)
class Job:
    workload: Workload
    folder: Path  # holds the workloads' files
    scratch: Path  # for models and scores, kept for as long as the benchmark runs
    out: Path  # for whatever the contender writes, removed after each run

    @property
    def path(self) -> Path:
        return self.workload.path(self.folder)

    @property
    def model(self) -> Path:
        return self.scratch / f"{self.workload.stem}-model.h5"

    @property
    def scores(self) -> Path:
        return self.scratch / f"{self.workload.stem}-scores.h5"

    @property
    def checked_rows(self) -> np.ndarray:
        """The rows of an output that are checked. They span the data."""
        return np.unique(np.linspace(0, self.workload.rows - 1, 24, dtype=int))

    def slices(self, step: int = 8192) -> Iterator[slice]:
        rows = self.workload.rows
        return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def fit(job: Job, *, checkpoint: bool = False, scores: bool = False, **options: Any) -> Answer:
    import streampca

    if checkpoint:
        options["checkpoint"] = job.out / "checkpoint"
    model = streampca.fit(job.path, job.workload.k, steps=job.workload.steps, **options)
    if scores:
        model.project(job.path, **options)
    return _described(model)


def _described(model: Any) -> Answer:
    info = model.info
    noun = "pass" if info.passes == 1 else "passes"
    return {
        "variances": model.explained_variance,
        "passes": info.passes,
        "note": f"{info.solver}, {info.kernel}, {info.passes} {noun}",
    }


def project(job: Job, *, suffix: str = ".h5", **options: Any) -> Answer:
    import streampca

    streampca.load(job.model).project(job.path, out=job.out / f"scores{suffix}", **options)
    return {}


def project_to_memory(job: Job) -> Answer:
    import streampca

    return {"rows": streampca.load(job.model).project(job.path)[job.checked_rows]}


def recover(job: Job, *, suffix: str = ".h5", **options: Any) -> Answer:
    import streampca

    streampca.load(job.model).recover(job.scores, out=job.out / f"recovered{suffix}", **options)
    return {}


def scikit_learn(job: Job) -> Answer:
    from sklearn.decomposition import PCA

    return _in_ram(PCA, job)


def intelex_in_ram(job: Job) -> Answer:
    from sklearnex.decomposition import PCA

    return _in_ram(PCA, job)


def _in_ram(estimator: Any, job: Job) -> Answer:
    x, loading = _loaded(job)
    pca = _at_its_fastest(estimator, job.workload).fit(x)
    note = f"in RAM, {pca.svd_solver}"
    return {"variances": pca.explained_variance_, "loading": loading, "note": note}


def _loaded(job: Job) -> tuple[np.ndarray, float]:
    """Return all the data as float32, and the seconds that loading took."""
    start = perf_counter()
    x = matrix(job.path)[:].astype(np.float32, copy=False)
    return x.reshape(len(x), -1), perf_counter() - start


def _at_its_fastest(estimator: Any, workload: Workload) -> Any:
    """Return an estimator that makes no copy, and uses the solver that suits the shape."""
    solver = "randomized" if workload.wide else "covariance_eigh"
    return estimator(workload.k, svd_solver=solver, copy=False, random_state=0)


def faiss(job: Job) -> Answer:
    import faiss

    x, loading = _loaded(job)
    pca = faiss.PCAMatrix(x.shape[1], job.workload.k)
    pca.max_points_per_d = len(x)  # by default it draws 1,000 samples for each feature
    pca.train(x)
    scatter = faiss.vector_to_array(pca.eigenvalues)[: job.workload.k].astype(np.float64)
    return {"variances": scatter / (len(x) - 1), "loading": loading, "note": "in RAM"}


def incremental_pca(job: Job) -> Answer:
    from sklearn.decomposition import IncrementalPCA

    return _in_batches(IncrementalPCA(job.workload.k, copy=False), job)


def intelex(job: Job) -> Answer:
    from sklearnex.preview.decomposition import IncrementalPCA

    return _in_batches(IncrementalPCA(job.workload.k, copy=False), job)


def _in_batches(pca: Any, job: Job) -> Answer:
    x = matrix(job.path)
    # Smaller batches cost intelex up to four times as much, and larger ones gain nothing.
    for rows in job.slices(2**24 // job.workload.features):
        pca.partial_fit(x[rows].astype(np.float32, copy=False))
    return {"variances": pca.explained_variance_, "note": "in batches"}


def dask_ml(job: Job, *, client: Any = None) -> Answer:
    """Run dask-ml's fastest solver on threads or, if there is a client, on its cluster.

    The client is not passed on, since it makes itself Dask's default.
    """
    import dask.array as da
    from dask.delayed import delayed
    from dask_ml.decomposition import PCA

    def block(rows: slice) -> Any:
        shape = rows.stop - rows.start, job.workload.features
        return da.from_delayed(delayed(_read)(job.path, rows), shape, np.float32)

    x = da.concatenate([block(rows) for rows in job.slices(2**25 // job.workload.features)])
    pca = PCA(job.workload.k, svd_solver="randomized", random_state=0).fit(x)
    return {"variances": pca.explained_variance_, "note": "randomized"}


def _read(path: Path, rows: slice) -> np.ndarray:
    return matrix(path)[rows].astype(np.float32, copy=False)


def scanpy(job: Job, *, solver: str, lazy: bool = False) -> Answer:
    """Run scanpy's PCA, which always finds the scores too.

    `lazy` gives scanpy a Dask array, which is its only way to use every core.
    """
    import anndata
    import scanpy

    start = perf_counter()
    if lazy:
        chunks = (25_000, job.workload.features)
        cells = anndata.AnnData(
            anndata.experimental.read_elem_lazy(h5py.File(job.path)["X"], chunks=chunks)
        )
    else:
        cells = anndata.read_h5ad(job.path)
    loading = perf_counter() - start
    if job.workload.counts:
        cells = variable_genes(cells)
        scanpy.pp.scale(cells, max_value=10)
    scanpy.pp.pca(cells, job.workload.k, svd_solver=solver)
    np.asarray(cells.obsm["X_pca"])
    return {"variances": cells.uns["pca"]["variance"], "loading": loading, "note": "with scores"}


def variable_genes(cells: Any) -> Any:
    import scanpy

    scanpy.pp.normalize_total(cells, target_sum=1e4)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
    return cells


def fit_array(job: Job) -> Answer:
    import streampca

    x = np.load(job.path)
    model, seconds = _repeated(lambda: streampca.fit(x, job.workload.k))
    return {**_described(model), "seconds": seconds}


def scikit_learn_array(job: Job) -> Answer:
    """Fit scikit-learn to an array.

    Integers are cast to float32, since its own float64 is slower.
    """
    from sklearn.decomposition import PCA

    x = np.load(job.path)
    dtype = x.dtype if x.dtype.kind == "f" else np.float32
    pca, seconds = _repeated(
        lambda: _at_its_fastest(PCA, job.workload).fit(x.astype(dtype, copy=False))
    )
    return {"variances": pca.explained_variance_, "seconds": seconds, "note": pca.svd_solver}


def project_row(job: Job) -> Answer:
    import streampca

    x = np.load(job.path)
    model = streampca.fit(x, job.workload.k)
    return {"seconds": _repeated(lambda: model.project(x[:1]))[1]}


def scikit_learn_row(job: Job) -> Answer:
    from sklearn.decomposition import PCA

    x = np.load(job.path)
    pca = _at_its_fastest(PCA, job.workload).fit(x)
    return {"seconds": _repeated(lambda: pca.transform(x[:1]))[1]}


def _repeated(call: Callable[[], Any]) -> tuple[Any, float]:
    """Call a function repeatedly, and return its last result and its median time."""
    times: list[float] = []
    while len(times) < REPEAT_CALLS and sum(times) < REPEAT_SECONDS:
        start = perf_counter()
        result = call()
        times.append(perf_counter() - start)
    return result, median(times)


def numpy_fit(job: Job) -> Answer:
    """Fit by the textbook's two passes, with products in float32 and sums in float64."""
    x, n, d = matrix(job.path), job.workload.rows, job.workload.features
    total = sum(x[rows].sum(axis=0, dtype=np.float64) for rows in job.slices())
    mean = np.float32(total / n)
    scatter = np.zeros((d, d))
    for rows in job.slices():
        centred = x[rows] - mean
        scatter += centred.T @ centred
    return {"variances": np.linalg.eigh(scatter / (n - 1))[0][::-1][: job.workload.k]}


def numpy_project(job: Job) -> Answer:
    mean, components = _float32_model(job)
    _numpy_map(job, job.path, lambda x: (x - mean) @ components.T, len(components))
    return {}


def numpy_recover(job: Job) -> Answer:
    mean, components = _float32_model(job)
    _numpy_map(job, job.scores, lambda scores: scores @ components + mean, len(mean))
    return {}


def _float32_model(job: Job) -> tuple[np.ndarray, np.ndarray]:
    import streampca

    model = streampca.load(job.model)
    return model.mean.astype(np.float32), model.components.astype(np.float32)


def _numpy_map(job: Job, source: Path, function: Callable[..., np.ndarray], width: int) -> None:
    x = matrix(source)
    with h5py.File(job.out / "out.h5", "w") as file:
        out = file.create_dataset("out", (len(x), width), np.float32)
        for rows in job.slices():
            out[rows] = function(x[rows])
