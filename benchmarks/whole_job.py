"""Fit, project and recover the faces from the shell, against one script with scikit-learn.

The times include starting Python. The error is that of the written scores' variances. "Grey levels"
is the largest error in some recovered faces, of which rounding accounts for a half.
"""

from collections.abc import Iterator

import numpy as np

from . import measure
from .benchmark import FLOAT32, Benchmark
from .contenders import Answer, Job
from .measure import Entry, Result
from .storage import matrix
from .targets import Target, accurate, faster, within
from .workloads import FACES

GREY_LEVELS = "Grey levels"
SCORES, RECOVERED = "scores.h5", "recovered.h5"


def commands(job: Job) -> Answer:
    model, scores, recovered = (job.out / name for name in ("model.h5", SCORES, RECOVERED))
    steps = {
        "fit": (job.path, "-k", job.workload.k, "-o", model),
        "project": (model, job.path, "-o", scores),
        "recover": (model, scores, "--dtype", "uint8", "-o", recovered),
    }
    return _checked(job, {verb: measure.command((verb, *rest)) for verb, rest in steps.items()})


def script(job: Job) -> Answer:
    arguments = job.path, job.workload.k, job.out / SCORES, job.out / RECOVERED
    return _checked(job, {"script": measure.command(arguments, module="benchmarks.script")})


def _checked(job: Job, processes: dict[str, Result]) -> Answer:
    """Add up the processes' times, and check the files that they wrote."""
    for name, result in processes.items():
        if not result.times:
            raise SystemExit(f"{name} {result.note}")
    model, rows = measure.reference_model(job), job.checked_rows
    scores = (matrix(job.path)[rows] - model.mean) @ model.components.T
    wanted = (scores @ model.components + model.mean).clip(0, 255)
    return {
        "seconds": sum(result.seconds for result in processes.values()),
        "peak": max(result.peak for result in processes.values()),
        "variances": matrix(job.out / SCORES)[:].var(axis=0, ddof=1, dtype=np.float64),
        "figures": {GREY_LEVELS: abs(matrix(job.out / RECOVERED)[rows] - wanted).max()},
        "note": ", ".join(f"{name} {result.seconds:.1f} s" for name, result in processes.items()),
    }


def benchmarks() -> Iterator[Benchmark]:
    rounded = Target(
        "grey levels of streampca",
        lambda r: max(r["streampca"].figures[GREY_LEVELS]),
        at_most=0.501,
    )
    yield Benchmark(
        "whole-job",
        [
            Entry("streampca", commands, FACES),
            Entry("scikit-learn", script, FACES, needs="sklearn", copies=2.2),
        ],
        [faster("scikit-learn", 1), accurate(FLOAT32), rounded, within(256)],
    )
