"""`missing="em"` against the plain iteration: fit, refill the gaps from the components, repeat."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import h5py
import numpy as np

from . import contenders as c
from .benchmark import Benchmark, ours
from .measure import Entry
from .storage import matrix
from .targets import accurate, faster, within
from .workloads import Workload, blocks

MISSING = 0.3
ERROR = 0.02  # of the variances, against the complete data's


@dataclass(frozen=True)
class Gappy(Workload):
    """Data in which values are missing at random. The oracle gets the complete data."""

    @property
    def stem(self) -> str:
        return f"{super().stem}-gappy"

    def write(self, path: Path) -> None:
        rng, start = np.random.default_rng(1), 0
        with h5py.File(path, "w") as file:
            stored = file.create_dataset("X", (self.rows, self.features), self.dtype)
            for block in blocks(self):
                block[rng.random(block.shape, np.float32) < MISSING] = np.nan
                stored[start : start + len(block)] = block
                start += len(block)

    def matrix(self, path: Path) -> Any:
        return np.concatenate([*blocks(self)])


def refill(job: c.Job, *, fits: int) -> c.Answer:
    """Alternate between fitting scikit-learn's PCA and refilling the gaps from its components.

    The gaps are filled in place, in slices and by arithmetic, which is several times as fast as
    assigning through a mask.
    """
    from sklearn.decomposition import PCA

    start = perf_counter()
    x = matrix(job.path)[:]
    loading, gaps = perf_counter() - start, np.isnan(x)
    slices = [*job.slices(2**17 // x.shape[1])]
    for rows in slices:
        x[rows].view(np.int32)[:] *= ~gaps[rows]
    mean = (x.sum(axis=0) / (len(x) - gaps.sum(axis=0))).astype(x.dtype)
    for rows in slices:
        x[rows] += gaps[rows] * mean
    pca = PCA(job.workload.k, svd_solver="covariance_eigh", copy=False).fit(x)
    for _ in range(fits - 1):
        basis = pca.components_
        for rows in slices:
            centred = x[rows] - pca.mean_
            step = centred @ basis.T @ basis
            step -= centred
            step *= gaps[rows]
            x[rows] += step
        pca.fit(x)
    return {
        "variances": pca.explained_variance_,
        "loading": loading,
        "note": f"in RAM, {fits} fits",
    }


def benchmarks() -> Iterator[Benchmark]:
    workload = Gappy(200_000, 512, "float32", k=10)
    # The peer is stopped after the number of fits that gives its least error, which only the oracle
    # can tell. With more fits its error grows again.
    peer = Entry("scikit-learn", refill, workload, {"fits": 4}, needs="sklearn", copies=1.4)
    yield Benchmark(
        "gaps",
        [
            ours(workload, missing="em", memory="128MB"),
            peer,
            replace(peer, name="scikit-learn settled", options={"fits": 8}, once=True),
        ],
        [faster("scikit-learn", 2), accurate(ERROR), accurate(ERROR, peer.name), within(256)],
    )
