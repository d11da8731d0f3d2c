"""Files at the extremes of layout and length, each fitted by the command line and checked."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import h5py
import numpy as np

import streampca

from . import oracle, report
from .measure import Result, command
from .targets import accurate, within_budget
from .workloads import Workload, blocks

BUDGET = 64
OPEN_FILES = 64
K = 4

Truth = tuple[int, np.ndarray]  # the number of samples, and the variances


def many_files(folder: Path, tiny: bool) -> Truth:
    count = 2 * OPEN_FILES if tiny else 10_000
    x = _samples(20 * count, 32)
    for number, part in enumerate(np.split(x, count)):
        _save(folder / f"data{number}.h5", part)
    return len(x), oracle.variances(x, K)


def one_row_chunks(folder: Path, tiny: bool) -> Truth:
    x = _samples(500 if tiny else 500_000, 64)
    _save(folder / "data.h5", x, chunks=(1, 64), compression=1)
    return len(x), oracle.variances(x, K)


def one_chunk(folder: Path, tiny: bool, **filters: Any) -> Truth:
    x = _samples(500 if tiny else 400_000, 256)  # 410 MB
    _save(folder / "data.h5", x, chunks=x.shape, **filters)
    return len(x), oracle.variances(x, K)


def one_gzip_chunk(folder: Path, tiny: bool) -> Truth:
    return one_chunk(folder, tiny, compression=1)


def long_column(folder: Path, tiny: bool) -> Truth:
    """Write 2³¹ small values, then one so large that the variance shows whether it was read."""
    length, repeats = (2**10, 4) if tiny else (2**24, 2**7)
    block = np.random.default_rng(0).integers(4, size=(length, 1), dtype=np.uint8)
    n = length * repeats + 1
    with h5py.File(folder / "data.h5", "w") as file:
        column = file.create_dataset("X", (n, 1), np.uint8)
        for start in range(0, n - 1, length):
            column[start : start + length] = block
        column[-1] = 255
    total, squares = (repeats * int((block**p).sum()) + 255**p for p in (1, 2))
    return n, np.array([float(Fraction(n * squares - total**2, n * (n - 1)))])


CASES = {
    "many-files": many_files,
    "one-row-chunks": one_row_chunks,
    "one-chunk": one_chunk,
    "one-gzip-chunk": one_gzip_chunk,
    "long-column": long_column,
}


def _samples(rows: int, features: int) -> np.ndarray:
    return np.concatenate([*blocks(Workload(rows, features, "float32", K))])


def _save(path: Path, x: np.ndarray, **layout: Any) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=x, **layout)


def run(case: Callable[[Path, bool], Truth], folder: Path, tiny: bool) -> Result:
    n, variances = case(folder, tiny)
    arguments = ["fit", "data*.h5", "-k", len(variances), "--memory", f"{BUDGET}MB", "-o", "m.h5"]
    result = command(arguments, folder, open_files=OPEN_FILES)
    if not result.times:
        return result
    model = streampca.load(folder / "m.h5")
    if model.n_samples != n:
        return Result(note=f"failed: counted {model.n_samples:,} of {n:,} samples")
    error = oracle.relative_error(model.explained_variance, variances)
    return replace(result, error=error, note=f"{n:,} samples")


@click.command(help=__doc__, epilog=f"Cases: {', '.join(CASES)}.")
@click.argument("names", nargs=-1, type=click.Choice([*CASES]), metavar="[CASE]...")
@click.option("--tiny", is_flag=True, help="Small files of the same kinds.")
@click.option("--data", type=Path, default="bench-data", show_default=True, metavar="DIR")
@click.option("--out", type=Path, metavar="DIR", help="For the JSON. Default: DATA/results.")
def main(names: tuple[str, ...], tiny: bool, data: Path, out: Path | None) -> None:
    data.mkdir(parents=True, exist_ok=True)
    click.echo(f"{report.machine()}\n")
    results, targets = {}, []
    for name in names or CASES:
        click.echo(f"  {name}", err=True)
        with TemporaryDirectory(prefix="scratch-", dir=data) as folder:
            results[name] = run(CASES[name], Path(folder), tiny)
        error = 1e-10 if name == "long-column" else 1e-6
        targets += [accurate(error, name), within_budget(BUDGET, name)]
    verdicts = [target.judge(results) for target in targets]
    about = f"--memory {BUDGET}MB, at most {OPEN_FILES} open files"
    click.echo(report.section("extremes", about, results, verdicts))
    history, size = (out or data / "results") / "results.json", "tiny" if tiny else 1
    report.record(history, results, verdicts, benchmark="extremes", size=size, data=about)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.extremes")
