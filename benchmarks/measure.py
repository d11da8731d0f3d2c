"""Run each contender in a fresh process, in turn, and take medians."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import psutil

import streampca

from . import contenders, oracle
from .contenders import Job
from .limits import read_through
from .storage import matrix
from .workloads import Workload, generate

PROJECTING = (contenders.project, contenders.project_to_memory, contenders.numpy_project)
RECOVERING = (contenders.recover, contenders.numpy_recover)

# These two force OpenBLAS onto slower kernels.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_PATIENCE = 600  # seconds
_ROOT = Path(__file__).parents[1]

# This runs a module as `python -m` does, under a limit on open files, and prints the process's
# status to stderr at the end.
_COMMAND = """
import atexit, resource, runpy, sys
if files := int(sys.argv.pop(1)):
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@dataclass(frozen=True)
class Entry:
    """One row of a table: a contender on a workload."""

    name: str
    contender: Callable[..., contenders.Answer]
    workload: Workload
    options: dict[str, Any] = field(default_factory=dict)
    once: bool = False  # too slow to repeat, or only its memory matters
    on_request: bool = False  # slow, and no target needs it
    needs: str = "streampca"  # the module that must be installed
    copies: float = 0  # the copies of the data, as float32, that the contender holds in memory
    # Measures the error in place of the oracle.
    error: Callable[[Job, contenders.Answer], float] | None = None


@dataclass(frozen=True)
class Command:
    """One row of a table: a command line, timed from the start of the interpreter."""

    name: str
    arguments: tuple[str, ...]
    once: bool = False
    on_request: bool = False


@dataclass(frozen=True)
class Result:
    times: tuple[float, ...] = ()  # empty if the entry was skipped or failed; the note says why
    peak: int = 0
    error: float | None = None
    passes: int | None = None
    note: str = ""
    loadings: tuple[float, ...] = ()  # the part of each time in which a peer loaded the data
    estimate: float = 0  # the seconds that a dry run of streampca predicted; 0 for peers
    # Further columns of the table, by their headings, with a value for each run.
    figures: dict[str, tuple[float, ...]] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return median(self.times)

    def after(self, earlier: "Result") -> "Result":
        """Return this run's result together with those of the same entry's earlier runs."""
        return replace(
            self,
            times=earlier.times + self.times,
            loadings=earlier.loadings + self.loadings,
            peak=max(earlier.peak, self.peak),
            figures={key: earlier.figures.get(key, ()) + new for key, new in self.figures.items()},
        )


def measure(entries: Sequence[Entry | Command], folder: Path, repeats: int) -> dict[str, Result]:
    """Measure each entry.

    The repeats are interleaved, so a slow spell affects all entries alike.
    """
    results: dict[str, Result] = {}
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="scratch-", dir=folder) as scratch:
        for repeat in range(repeats):
            for entry in entries:
                earlier = results.get(entry.name, Result())
                if repeat and (entry.once or not earlier.times):
                    continue
                print(f"  {entry.name}, run {repeat + 1}", file=sys.stderr, flush=True)
                result = run(entry, folder.resolve(), Path(scratch).resolve())
                results[entry.name] = result.after(earlier) if result.times else result
    return results


def run(entry: Entry | Command, folder: Path, scratch: Path) -> Result:
    with TemporaryDirectory(dir=scratch) as room:
        if isinstance(entry, Command):
            return command(entry.arguments, Path(room))
        if not find_spec(entry.needs):
            return Result(note=f"skipped: {entry.needs} is not installed")
        needed = entry.copies * 4 * entry.workload.rows * entry.workload.features
        if needed > psutil.virtual_memory().available:
            return Result(note=f"skipped: needs about {needed / 1e9:.1f} GB of memory")

        job = Job(entry.workload, folder, scratch, Path(room))
        _prepare(entry, replace(job, workload=job.workload.scaled("tiny")))
        _prepare(entry, job)
        read_through(job.scores if entry.contender in RECOVERING else job.path)
        answer = in_fresh_process(
            {
                "contender": _reference(entry.contender),
                "kind": _reference(type(job.workload)),
                "workload": asdict(job.workload),
                "folders": [str(path) for path in (folder, scratch, job.out)],
                "options": {**entry.options, "loads": int(needed)},
            }
        )
        if "seconds" not in answer:
            return Result(note=answer["note"])
        return Result(
            (answer["seconds"],),
            error=_error(entry, job, answer),
            loadings=(answer["loading"],) if "loading" in answer else (),
            figures={key: (value,) for key, value in answer.get("figures", {}).items()},
            **{key: answer[key] for key in ("peak", "passes", "note", "estimate") if key in answer},
        )


def _reference(named: Any) -> str:
    return f"{named.__module__}:{named.__name__}"


def in_fresh_process(request: dict[str, Any]) -> dict[str, Any]:
    try:
        done = _python(["-m", "benchmarks.child", json.dumps(request)], _ROOT, _PATIENCE)
    except subprocess.TimeoutExpired:
        return {"note": f"failed: no answer in {_PATIENCE} s"}
    if done.returncode:
        return {"note": _failure(done.returncode, done.stderr)}
    return json.loads(done.stdout.splitlines()[-1])


def command(
    arguments: Sequence[object],
    folder: Path = _ROOT,
    *,
    module: str = "streampca",
    open_files: int = 0,
) -> Result:
    start = time.perf_counter()
    done = _python(["-c", _COMMAND, str(open_files), module, *map(str, arguments)], folder)
    seconds = time.perf_counter() - start
    messages, _, status = done.stderr.partition("Name:\t")
    if done.returncode:
        return Result(note=_failure(done.returncode, messages))
    return Result((seconds,), peak=1024 * int(status.split("VmHWM:")[1].split()[0]))


def _python(
    arguments: list[str], folder: Path, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    env = {name: value for name, value in os.environ.items() if name not in _UNSET}
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def _failure(code: int, messages: str) -> str:
    if code < 0:
        return f"failed: {signal.Signals(-code).name}"
    last_line = messages.strip().rpartition("\n")[2]
    return f"failed with exit {code}: {last_line}"


def reference_model(job: Job) -> streampca.Model:
    """Return the model that outputs are checked against. It is fitted and saved on first use."""
    if not job.model.exists():
        streampca.fit(job.path, job.workload.k).save(job.model)
    return streampca.load(job.model)


def _prepare(entry: Entry, job: Job) -> None:
    generate(job.workload, job.folder)
    if entry.contender in PROJECTING + RECOVERING:
        model = reference_model(job)
        if entry.contender in RECOVERING and not job.scores.exists():
            model.project(job.path, out=job.scores)


def _error(entry: Entry, job: Job, answer: contenders.Answer) -> float | None:
    if entry.error:
        return entry.error(job, answer)
    if "variances" in answer:
        wanted = oracle.cached_variances(job.workload, job.folder)
        return oracle.relative_error(answer["variances"], wanted)
    if entry.contender not in PROJECTING + RECOVERING:
        return None
    # Some rows of the output are compared with the same map in float64.
    rows, model = job.checked_rows, reference_model(job)
    if entry.contender in PROJECTING:
        wanted = (matrix(job.path)[rows] - model.mean) @ model.components.T
    else:
        wanted = matrix(job.scores)[rows] @ model.components + model.mean
    found = answer["rows"] if "rows" in answer else matrix(*job.out.iterdir())[rows]
    return float(abs(found - wanted).max() / abs(wanted).max())
