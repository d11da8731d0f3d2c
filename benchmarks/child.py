"""The inside of a measured process: a request as JSON in argv, the result as the last line."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from . import contenders
from .workloads import Workload


def peak_memory() -> int:
    """VmHWM starts afresh in a new program, while `ru_maxrss` is inherited from the parent."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def timed(
    contender: Callable[..., contenders.Answer],
    job: contenders.Job,
    *,
    cluster: bool = False,
    **options: Any,
) -> dict[str, Any]:
    _rehearse(contender, job, options)
    with ExitStack() as stack:
        if cluster:
            options["client"] = client = stack.enter_context(_two_workers())
            ours = ("streampca.", "dask_ml.", "benchmarks.contenders")
            client.run(_import, [name for name in [*sys.modules] if name.startswith(ours)])
            _rehearse(contender, job, options)

        start = time.perf_counter()
        answer = contender(job, **options)
        seconds = time.perf_counter() - start
        workers = sum(client.run(peak_memory).values()) if cluster else 0
        return {"seconds": seconds, "peak": peak_memory() + workers, **answer}


def _rehearse(contender: Callable[..., Any], job: contenders.Job, options: dict[str, Any]) -> None:
    """A run on a tiny file takes lazy imports and compilation out of the timing."""
    with TemporaryDirectory(dir=job.scratch) as out:
        contender(replace(job, workload=job.workload.scaled("tiny"), out=Path(out)), **options)


def _two_workers() -> Any:
    from distributed import Client

    return Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )


def _import(names: list[str]) -> None:
    for name in names:
        import_module(name)


def serve(request: dict[str, Any]) -> dict[str, Any]:
    job = contenders.Job(Workload(**request["workload"]), *map(Path, request["folders"]))
    return timed(getattr(contenders, request["contender"]), job, **request["options"])


if __name__ == "__main__":
    # If memory runs out, the kernel should end this process and no other.
    Path("/proc/self/oom_score_adj").write_text("1000")
    print(json.dumps(serve(json.loads(sys.argv[1])), default=lambda x: np.asarray(x).tolist()))
