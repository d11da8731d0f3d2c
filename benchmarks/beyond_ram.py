"""Fit, project and recover more faces than memory holds, from a cold disk.

The memory is the machine's, or less if a control group limits it. Such a limit bounds the page
cache too, so a smaller file is enough.
"""

import os
import shutil
import timeit
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import h5py
import numpy as np

import streampca
from streampca._system import limits as system_limits

from . import report
from .cgroup import memory_limit
from .estimate import dry_run_seconds
from .limits import read_through
from .measure import Result, command
from .oracle import relative_error
from .storage import matrix
from .targets import Target, accurate, foreseen, within_budget
from .workloads import loadings

SHAPE, FEATURES, K = (32, 32), 1024, 100
POOL = 2048
BUDGET = 512


@dataclass(frozen=True)
class Planted:
    """Synthetic faces whose exact covariance is known.

    Each face is one of a pool of signals, whose variances fall as 1/i, plus one of a pool of
    noises. So faces are made at the speed of copying, and their covariance follows from how often
    each pair was drawn. Even one lost or misread face changes the result.
    """

    signals: np.ndarray  # (POOL, FEATURES) uint8
    noises: np.ndarray  # the same shape and type; no signal plus noise exceeds 255
    pairs: np.ndarray  # (rows,), signal × POOL + noise

    @classmethod
    def draw(cls, rows: int) -> "Planted":
        rng = np.random.default_rng(0)
        basis = loadings(FEATURES, rng)
        signals = 112 + 35 * rng.standard_normal((POOL, len(basis))) @ basis
        noises = 16 + 7 * rng.standard_normal((POOL, FEATURES))
        return cls(
            np.rint(signals).clip(0, 223).astype(np.uint8),
            np.rint(noises).clip(0, 32).astype(np.uint8),
            rng.integers(POOL**2, size=rows, dtype=np.int32),
        )

    def faces(self, rows: slice | np.ndarray) -> np.ndarray:
        signal, noise = np.divmod(self.pairs[rows], POOL)
        faces = self.signals[signal]
        faces += self.noises[noise]
        return faces

    def variances(self) -> np.ndarray:
        n = len(self.pairs)
        counts = np.bincount(self.pairs, minlength=POOL**2).reshape(POOL, POOL).astype(float)
        by_signal, by_noise = counts.sum(axis=1), counts.sum(axis=0)
        s = self.signals - by_signal @ self.signals / n
        e = self.noises - by_noise @ self.noises / n
        cross = s.T @ counts @ e
        scatter = (s.T * by_signal) @ s + (e.T * by_noise) @ e + cross + cross.T
        return np.linalg.eigvalsh(scatter)[::-1][:K] / (n - 1)

    def write(self, path: Path) -> None:
        with h5py.File(path, "w") as file:
            stored = file.create_dataset("X", (len(self.pairs), *SHAPE), np.uint8)
            for start in range(0, len(stored), 4096):
                rows = slice(start, start + 4096)
                stored[rows] = self.faces(rows).reshape(-1, *SHAPE)


def evict(path: Path) -> None:
    """Drop a file from the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def limits(planted: Planted, path: Path, memory: int) -> dict[str, Result]:
    """Measure the time to read the file from disk, and to accumulate as many faces in memory."""
    evict(path)
    reading = read_through(path)

    sample = planted.faces(slice(min(2_000_000, memory // (4 * FEATURES))))
    kernel = streampca.fit(sample[:2000], 1).info.kernel  # also takes the imports out of the timing
    times = timeit.repeat(lambda: streampca.accumulate(sample), number=1, repeat=3)
    computing = tuple(seconds * len(planted.pairs) / len(sample) for seconds in times)
    return {
        "limit cold read": Result((reading,)),
        "limit kernel": Result(computing, note=f"{kernel}, from {len(sample):,} faces in RAM"),
    }


def run(rows: int, kept: int, memory: int, folder: Path) -> dict[str, Result]:
    faces, model_path = folder / "faces.h5", folder / "model.h5"
    scores, recovered = folder / "scores.h5", folder / "recovered.h5"

    def cold(source: Path, *arguments: object) -> Result:
        click.echo(f"  {arguments[0]}", err=True)
        arguments += "--memory", f"{BUDGET}MB"
        estimate = dry_run_seconds(arguments)
        evict(source)
        result = replace(command(arguments, folder), estimate=estimate)
        if not result.times:
            raise click.ClickException(f"{arguments[0]} {result.note}")
        click.echo(f"    {result.seconds:.1f} s, {result.peak / 1e6:.0f} MB", err=True)
        return result

    planted = Planted.draw(rows)
    click.echo(f"  writing {rows:,} faces", err=True)
    planted.write(faces)
    results = limits(planted, faces, memory)
    fit = cold(faces, "fit", faces, "-k", K, "-o", model_path)
    project = cold(faces, "project", model_path, faces, "-k", kept, "-o", scores)
    faces.unlink()  # makes room for the recovered faces
    options = "-k", kept, "--dtype", "uint8"
    recover = cold(scores, "recover", model_path, scores, *options, "-o", recovered)

    model = streampca.load(model_path)
    sample = np.unique(np.linspace(0, rows - 1, 200, dtype=int))
    mean, components = model.mean.ravel(), model.components[:kept]
    wanted = (planted.faces(sample) - mean) @ components.T
    redrawn = (wanted @ components + mean).clip(0, 255).reshape(-1, *SHAPE)
    variance_error = relative_error(model.explained_variance, planted.variances())
    score_error = abs(matrix(scores)[sample] - wanted).max() / abs(wanted).max()
    grey_levels = abs(matrix(recovered)[sample] - redrawn).max()
    return results | {
        "fit": replace(fit, error=variance_error, note=model.info.kernel),
        "project": replace(project, error=float(score_error)),
        "recover": replace(recover, error=float(grey_levels), note="error in grey levels"),
    }


TARGETS = [
    Target(
        "speed of fit ÷ the slower limit",
        lambda r: max(r["limit cold read"].seconds, r["limit kernel"].seconds) / r["fit"].seconds,
        at_least=0.8,
    ),
    accurate(1e-10, "fit"),
    accurate(1e-5, "project"),
    accurate(0.501, "recover"),  # rounding to uint8
    *(within_budget(BUDGET, step) for step in ("fit", "project", "recover")),
    *map(foreseen, ("fit", "project", "recover")),
]


def memory_in_force() -> int:
    """Return the machine's memory in bytes, or the limit of this process's control group."""
    system_limits._read_limits.cache_clear()
    return system_limits.limits().memory


def _enter_limit(stack: ExitStack, gigabytes: float) -> None:
    try:
        stack.enter_context(memory_limit(int(gigabytes * 1e9)))
    except OSError as error:
        raise click.UsageError(
            f"No memory limit can be set here: {error}. Leave out --limit, and start the command "
            f"under `systemd-run --user --scope -p MemoryMax={gigabytes:g}G` or in a container."
        ) from None


@click.command(help=__doc__)
@click.option("--gigabytes", type=click.FloatRange(min=0.002), default=30, show_default=True)
@click.option(
    "--limit",
    type=click.FloatRange(min=0.7),
    metavar="GIGABYTES",
    help="Run in a new control group with this much memory. Needs cgroup v1, and usually root.",
)
@click.option(
    "--scores",
    type=click.IntRange(1, K),
    default=K,
    show_default=True,
    help="For each face. Fewer need less disk.",
)
@click.option("--data", type=Path, default="bench-data", show_default=True, metavar="DIR")
@click.option("--out", type=Path, metavar="DIR", help="For the JSON. Default: DATA/results.")
def main(gigabytes: float, limit: float | None, scores: int, data: Path, out: Path | None) -> None:
    rows = int(gigabytes * 1e9 / FEATURES)
    data.mkdir(parents=True, exist_ok=True)
    needed, free = 1.05 * rows * (FEATURES + 4 * scores), shutil.disk_usage(data).free
    if needed > free:
        raise click.UsageError(
            f"This needs {needed / 1e9:,.1f} GB in {data}, which has {free / 1e9:,.1f} GB free. "
            "Lower --gigabytes or --scores, or name another disk with --data."
        )
    with ExitStack() as stack:
        if limit:
            _enter_limit(stack, limit)
        memory = memory_in_force()
        if rows * FEATURES <= memory:
            raise click.UsageError(
                f"{gigabytes:g} GB of faces fit in {memory / 1e9:.3g} GB of memory, so this run "
                "would not be beyond RAM. Raise --gigabytes, or lower the memory with --limit."
            )
        click.echo(f"{report.machine()}\n")
        folder = stack.enter_context(TemporaryDirectory(prefix="scratch-", dir=data))
        results = run(rows, scores, memory, Path(folder).resolve())
    for name, result in results.items():
        rate = f"{gigabytes / result.seconds:.2f} GB/s of faces"
        results[name] = replace(result, note="; ".join(filter(None, [rate, result.note])))
    verdicts = [target.judge(results) for target in TARGETS]
    about = (
        f"{rows:,} × 32 × 32 uint8 ({gigabytes:g} GB) in {memory / 1e9:.3g} GB of memory, "
        f"k = {K}, {scores} scores, --memory {BUDGET}MB"
    )
    click.echo(report.section("beyond-ram", about, results, verdicts))
    history = (out or data / "results") / "results.json"
    report.record(history, results, verdicts, benchmark="beyond-ram", size=gigabytes, data=about)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.beyond_ram")
