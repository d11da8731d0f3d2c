"""The locked share of a one-worker pass: the share of its time that holds the GIL or h5py's lock.

Only one thread can hold a lock, so a pass can keep at most 1 / share cores busy.
"""

import ctypes
import os
import signal
import subprocess
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

from h5py._objects import phil

from streampca._engine.engine import Engine

from .benchmark import Benchmark
from .contenders import CORES, Answer, Job, Skipped, fit
from .measure import Entry
from .sampler import gil_address, h5py_lock_address, sampling
from .targets import Target
from .workloads import AUTO_CHUNKS, EMBEDDINGS, LZF_IMAGES, NARROW, SAMPLE_CHUNKS, ZARR_DEFAULT

LOCKED, KNOWN = "Locked %", "Known %"


def locked_share(job: Job) -> Answer:
    """Fit with one worker, and measure the locked share of the fit's passes."""
    in_pass, fold = ctypes.c_int(0), Engine.fold

    def marked_fold(*arguments: Any) -> Any:
        in_pass.value = 1
        state = fold(*arguments)
        in_pass.value = 0
        return state

    with patch.object(Engine, "fold", marked_fold):
        return _sampled(lambda: fit(job, workers=1), in_pass)


def known_share(job: Job, *, gil_steps: int = 200, hdf5_bytes: int = 8000) -> Answer:
    """Measure a loop that also times its own locked share, as a check of the sampler.

    Each round holds the GIL, then h5py's lock alone, and then neither: hashing releases the GIL.
    """
    locked_work, free_work = bytes(hdf5_bytes), bytes(500_000)

    def loop() -> Answer:
        start, free = perf_counter(), 0.0
        for _ in range(job.workload.rows // 100):
            sum(range(gil_steps))
            with phil:
                sha256(locked_work)
            released = perf_counter()
            sha256(free_work)
            free += perf_counter() - released
        return {"figures": {KNOWN: 100 * (1 - free / (perf_counter() - start))}}

    return _sampled(loop, ctypes.c_int(1))


def _sampled(work: Callable[[], Answer], in_pass: ctypes.c_int) -> Answer:
    """Do the work, and add to its answer the locked share of the time when `in_pass` is set."""
    if CORES < 2:
        raise Skipped("the sampler needs a core of its own")
    try:
        addresses = ctypes.addressof(in_pass), gil_address(), h5py_lock_address()
    except LookupError as error:
        raise Skipped(error) from None
    with sampling(addresses) as samples:
        start = perf_counter()
        answer = work()
        seconds = perf_counter() - start
    return {**answer, "seconds": seconds, "figures": shares(samples) | answer.get("figures", {})}


def shares(samples: Counter[tuple[bool, ...]]) -> dict[str, float]:
    """Return the table's figures from samples of (in a pass, GIL held, h5py's lock held)."""
    inside = [(gil, hdf5) for in_pass, gil, hdf5 in samples.elements() if in_pass]
    count, locked = max(len(inside), 1), sum(map(any, inside))
    return {
        LOCKED: 100 * locked / count,
        "GIL %": 100 * sum(gil for gil, _ in inside) / count,
        "HDF5 %": 100 * sum(hdf5 for _, hdf5 in inside) / count,
        "Most cores": count / max(locked, 1),
        "Outside the pass %": 100 * (1 - len(inside) / samples.total()),
    }


def gil_lines(job: Job, *, fits: int = 3) -> Answer:
    """List the lines that hold the GIL longest in the passes of one-worker fits, with py-spy."""
    program, stacks = Path(sysconfig.get_path("scripts"), "py-spy"), job.out / "stacks.txt"
    if not program.exists():
        raise Skipped("py-spy is not installed")
    options = "--gil", "--nonblocking", "--full-filenames", "--rate=2000", "--format=raw"
    command = [program, "record", *options, f"--pid={os.getpid()}", f"--output={stacks}"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as spy:
        messages = ""
        while "Sampling process" not in messages:
            if not (line := spy.stdout.readline()):
                raise Skipped(f"py-spy cannot sample this process: {' '.join(messages.split())}")
            messages += line
        try:
            start = perf_counter()
            for _ in range(fits):
                fit(job, workers=1)
            seconds = (perf_counter() - start) / fits
        finally:
            spy.send_signal(signal.SIGINT)
            spy.communicate()
    lines = innermost_lines(stacks.read_text().splitlines() if stacks.exists() else [])
    ranking = [f"{count / lines.total():4.0%}  {line}" for line, count in lines.most_common(15)]
    return {"seconds": seconds, "note": "\n".join([f"{lines.total():,} samples", *ranking])}


def innermost_lines(stacks: Iterable[str]) -> Counter[str]:
    """Count py-spy's samples within passes, by the innermost line of streampca in each."""
    lines: Counter[str] = Counter()
    for stack in stacks:
        frames, _, count = stack.rpartition(" ")
        if "run_span (" in frames:
            *_, frame = (each for each in frames.split(";") if "/streampca/_" in each)
            function, _, path = frame.removesuffix(")").partition(" (")
            lines[f"{path.rpartition('/streampca/')[2]} in {function}"] += int(count)
    return lines


def _at_most(percent: float, name: str) -> Target:
    return Target(f"locked % of {name}", lambda r: median(r[name].figures[LOCKED]), at_most=percent)


def benchmarks() -> Iterator[Benchmark]:
    workloads = {"embeddings": EMBEDDINGS, "narrow": NARROW}
    workloads |= {w.storage: w for w in (AUTO_CHUNKS, SAMPLE_CHUNKS, LZF_IMAGES, ZARR_DEFAULT)}
    bounds = {"embeddings": 3, "auto-chunks": 3, "narrow": 6, "sample-chunks": 6, "lzf-images": 6}
    yield Benchmark(
        "locked",
        [
            *(Entry(name, locked_share, workload) for name, workload in workloads.items()),
            Entry("control", known_share, EMBEDDINGS),
        ],
        [_at_most(percent, name) for name, percent in bounds.items()],
        charted=False,
    )
    entries = [Entry(name, gil_lines, workload, once=True) for name, workload in workloads.items()]
    yield Benchmark("locked-lines", entries, on_request=True, charted=False)
