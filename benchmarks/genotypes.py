"""Genotypes of people from related populations, against `plink2 --pca approx`."""

import resource
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from shutil import which
from typing import Any

import numpy as np

from .benchmark import FLOAT32, Benchmark, ours
from .contenders import CORES, Answer, Job, Skipped
from .measure import Entry
from .targets import Target, accurate, faster, within
from .workloads import Workload

CONTINENTS, POPULATIONS = 5, 5  # each continent has this many populations
ADMIXED, MISSING = 0.15, 0.005  # shares of the people, and of the calls


@dataclass(frozen=True)
class Genotypes(Workload):
    @property
    def stem(self) -> str:
        return f"{self.rows}x{self.features}-genotypes"

    def path(self, folder: Path) -> Path:
        return folder / f"{self.stem}.bed"

    def write(self, path: Path) -> None:
        from bed_reader import create_bed

        d = self.features
        properties = {"chromosome": ["1"] * d, "bp_position": np.arange(1, d + 1)}
        with create_bed(path, self.rows, d, properties, num_threads=1) as bed:
            for variant in _variants(self.rows, d):
                bed.write(variant)

    def matrix(self, path: Path) -> Any:
        return _Standardized(path, (self.rows, self.features))


def _variants(people: int, count: int) -> Iterator[np.ndarray]:
    """Allele frequencies drift twice from an ancestor's (Balding and Nichols, 1995).

    Continents part by an F_ST of 0.03 to 0.12, and their populations by 0.001 to 0.02. Populations
    differ in size, and the rate of missing calls differs by person and by variant.
    """
    rng, groups = np.random.default_rng(0), CONTINENTS * POPULATIONS
    home = rng.choice(groups, people, p=rng.dirichlet(np.full(groups, 4)))
    ancestry = np.eye(groups, dtype=np.float32)[home]
    share = (rng.random(people) < ADMIXED) * rng.beta(2, 4, people)
    ancestry += share[:, None] * (np.eye(groups)[rng.integers(groups, size=people)] - ancestry)
    far = rng.uniform(0.03, 0.12, (CONTINENTS, 1))
    near = np.exp(rng.uniform(np.log(0.001), np.log(0.02), (groups, 1)))
    by_person = rng.lognormal(-0.125, 0.5, people).astype(np.float32)

    def drift(p: np.ndarray, fst: np.ndarray) -> np.ndarray:
        return rng.beta(p * (1 - fst) / fst, (1 - p) * (1 - fst) / fst).clip(1e-3, 1 - 1e-3)

    for start in range(0, count, 500):
        size = min(500, count - start)
        p = drift(drift(rng.uniform(0.05, 0.5, size), far).repeat(POPULATIONS, 0), near)
        p = p.T.astype(np.float32) @ ancestry.T
        draws = rng.random(p.shape, np.float32)
        calls = (draws < p * p).view(np.int8) + (draws < p * (2 - p)).view(np.int8)
        rates = rng.exponential(MISSING, (size, 1)).astype(np.float32) * by_person
        calls[rng.random(p.shape, np.float32) < rates] = -127
        yield from calls


@dataclass(frozen=True)
class _Standardized:
    """Genotypes as (g − 2p) / √(2p(1 − p)), with 0 for a missing call, for the oracle to slice."""

    path: Path
    shape: tuple[int, int]

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        from bed_reader import open_bed

        calls = open_bed(self.path, *self.shape).read(key, "float64")
        p = np.nanmean(calls, axis=0) / 2
        deviation = np.sqrt(2 * p * (1 - p))
        return np.nan_to_num((calls - 2 * p) / np.where(deviation > 0, deviation, np.inf))


def plink2(job: Job) -> Answer:
    """Run plink2, which writes the scores too.

    Its eigenvalues have six digits, and are divided by the number of variants.
    """
    if not which("plink2"):
        raise Skipped("plink2 is not installed")
    n, d, out = job.workload.rows, job.workload.features, job.out / "pca"
    approx = ["approx"] if n > 1000 else []  # plink2 refuses to approximate for few samples
    command = ["--bfile", job.path.with_suffix(""), "--pca", job.workload.k, *approx, "--out", out]
    arguments = ["plink2", *map(str, command), "--threads", str(CORES)]
    subprocess.run(arguments, check=True, capture_output=True)
    peak = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return {"variances": np.loadtxt(f"{out}.eigenval") * d / (n - 1), "peak": peak}


PEOPLE = Genotypes(10_000, 100_000, "int8", k=10, storage="bed", steps="binomial")


def benchmarks() -> Iterator[Benchmark]:
    fit = ours(PEOPLE, once=True, memory="360MB", missing="mean")
    both = ours(PEOPLE, "with scores", once=True, memory="360MB", missing="mean", scores=True)
    as_accurate = Target(
        "error of streampca ÷ plink2", lambda r: r["streampca"].error / r["plink2"].error, at_most=1
    )
    targets = [faster("plink2", 1.5, each.name) for each in (fit, both)]
    targets += [as_accurate, accurate(FLOAT32), within(512), within(512, both.name)]
    yield Benchmark("genotypes", [fit, both, Entry("plink2", plink2, PEOPLE, once=True)], targets)
