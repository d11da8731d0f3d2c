"""A folder of JPEG faces, against a loop over Pillow and then scikit-learn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

import numpy as np

from .benchmark import EXACT, Benchmark, ours
from .contenders import Answer, Job
from .measure import Entry
from .targets import accurate, faster, within
from .workloads import Size, Workload

SIDE = 64  # the side of an image as it is read; the files have twice that
PEOPLE = 500


@dataclass(frozen=True)
class Photographs(Workload):
    """The demo's faces, enlarged, in colour and with a camera's noise, in a folder of folders."""

    @property
    def stem(self) -> str:
        return f"{self.rows}-faces"

    def path(self, folder: Path) -> Path:
        return folder / self.stem

    def scaled(self, size: Size) -> "Photographs":
        """Return a workload with fewer pictures of the same size."""
        if size == "tiny":
            return replace(self, rows=40, k=8)
        return replace(self, rows=max(round(self.rows * size), 2 * self.k))

    def write(self, path: Path) -> None:
        import h5py
        from PIL import Image

        from streampca._cli.faces import write_faces

        write_faces(drawings := path.with_suffix(".h5"), self.rows)
        with h5py.File(drawings) as file:
            faces = file["X"][:]
        drawings.unlink()
        rng = np.random.default_rng(0)
        for number, face in enumerate(faces):
            grey = np.asarray(Image.fromarray(face).resize((2 * SIDE,) * 2), np.float32)
            grey += 4 * rng.standard_normal(grey.shape, np.float32)
            colours = [(grey * tint).clip(0, 255) for tint in (1.1, 0.95, 0.8)]
            file = path / f"person{number % PEOPLE}" / f"{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.dstack(colours).astype(np.uint8)).save(file, quality=90)

    def matrix(self, path: Path) -> np.ndarray:
        return _load(path, np.uint8)


def _load(folder: Path, dtype: type) -> np.ndarray:
    from PIL import Image

    paths = sorted(folder.glob("*/*.jpg"))
    x = np.empty((len(paths), SIDE * SIDE), dtype)
    for row, path in zip(x, paths, strict=True):
        with Image.open(path) as image:
            row[:] = np.ravel(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return x


def pillow_and_scikit_learn(job: Job) -> Answer:
    """Load with Pillow, and fit with scikit-learn's default solver, here the randomized one."""
    from sklearn.decomposition import PCA

    start = perf_counter()
    x = _load(job.path, np.float32)
    loading = perf_counter() - start
    pca = PCA(job.workload.k, copy=False, random_state=0).fit(x)
    note = f"in RAM, {pca._fit_svd_solver}"
    return {"variances": pca.explained_variance_, "loading": loading, "note": note}


def benchmarks() -> Iterator[Benchmark]:
    faces = Photographs(50_000, SIDE * SIDE, "uint8", k=100, storage="jpeg")
    yield Benchmark(
        "jpeg",
        [
            ours(faces, image_size=(SIDE, SIDE), gray=True, memory="360MB"),
            Entry("scikit-learn", pillow_and_scikit_learn, faces, needs="sklearn", copies=1.4),
        ],
        [faster("scikit-learn", 2), accurate(EXACT), within(512)],
    )
