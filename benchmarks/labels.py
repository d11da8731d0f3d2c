"""The cost of picking samples by their dates, and of joining variables along their features."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from . import contenders as c
from .benchmark import FLOAT32, Benchmark, ours
from .measure import Entry
from .targets import accurate, memory_ratio, no_slower
from .workloads import Workload, blocks

VARIABLES = ["u", "v", "sst"]
START = np.datetime64("1960-01-01T00", "h")


@dataclass(frozen=True)
class Hourly(Workload):
    """A sample for each hour, stored as NetCDF-4 stores it. The features are split evenly."""

    variables: tuple[str, ...] = ("X",)

    @property
    def stem(self) -> str:
        return f"{super().stem}-hourly-{len(self.variables)}"

    def write(self, path: Path) -> None:
        shape, start = (self.rows, self.features // len(self.variables)), 0
        with h5py.File(path, "w") as file:
            time = file.create_dataset("time", data=np.arange(self.rows))
            time.attrs["units"] = f"hours since {START}:00"
            point = file.create_dataset("point", data=np.arange(shape[1]))
            stored = [file.create_dataset(name, shape, self.dtype) for name in self.variables]
            for axis, scale in enumerate((time, point)):
                scale.make_scale(scale.name.lstrip("/"))
                for array in stored:
                    array.dims[axis].attach_scale(scale)
            for block in blocks(self):
                for array, own in zip(stored, np.hsplit(block, len(stored)), strict=True):
                    array[start : start + len(block)] = own
                start += len(block)

    def matrix(self, path: Path) -> Any:
        return np.concatenate([*blocks(self)])


def fit_a_tenth(job: c.Job, **options: Any) -> c.Answer:
    """Fit the tenth of the samples that follows the middle, picked by a range of dates."""
    import streampca

    count, first = job.workload.rows // 10, START + job.workload.rows // 2
    dates = f"time={first}:{first + count - 1}"
    model = streampca.fit(job.path, job.workload.k, rows=dates, **options)
    if model.n_samples != count:
        raise RuntimeError(f"The dates picked {model.n_samples:,} samples, and not {count:,}.")
    return {"passes": model.info.passes, "note": f"{count:,} samples, {model.info.kernel}"}


def benchmarks() -> Iterator[Benchmark]:
    whole = Hourly(500_000, 768, "float32", k=100)
    split = Hourly(500_000, 768, "float32", k=100, variables=tuple(VARIABLES))
    yield Benchmark(
        "labels",
        [
            ours(whole),
            Entry("streampca tenth", fit_a_tenth, whole),
            # By default the two use different kernels, since fixed point needs many samples.
            ours(whole, "float64", precision="float64"),
            Entry("streampca float64 tenth", fit_a_tenth, whole, {"precision": "float64"}),
            ours(split, "joined", dataset=VARIABLES),
        ],
        [
            no_slower("streampca tenth", 0.2, "streampca"),
            no_slower("streampca float64 tenth", 0.2, "streampca float64"),
            no_slower("streampca joined", 1.2, "streampca"),
            memory_ratio("streampca joined", "streampca", 1.05),
            accurate(FLOAT32, "streampca joined"),
        ],
        charted=False,
    )
