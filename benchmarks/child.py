"""A measured process.

It takes a request as JSON in argv, and prints the result as its last line.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from . import contenders
from .estimate import estimating


def peak_memory() -> int:
    """Return this process's peak memory in bytes.

    This reads VmHWM, which starts afresh in a new program. `ru_maxrss` would be inherited from the
    parent.
    """
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def timed(
    contender: Callable[..., contenders.Answer],
    job: contenders.Job,
    *,
    cluster: bool = False,
    loads: int = 0,
    **options: Any,
) -> dict[str, Any]:
    _rehearse(contender, job, options)
    with ExitStack() as stack:
        if cluster:
            options["client"] = client = stack.enter_context(_two_workers())
            ours = ("streampca.", "dask_ml.", "benchmarks.contenders")
            client.run(_import, [name for name in [*sys.modules] if name.startswith(ours)])
            _rehearse(contender, job, options)

        # A peer's process never loads streampca, whose memory would count against it.
        estimate = stack.enter_context(estimating()) if "streampca" in sys.modules else float
        if loads:
            _map_memory(loads)
        start = time.perf_counter()
        answer = contender(job, **options)
        seconds = time.perf_counter() - start
        workers = sum(client.run(peak_memory).values()) if cluster else 0
        measured = {"seconds": seconds, "peak": peak_memory() + workers}
        # A contender that times itself gets no estimate, since its time is not that of its jobs.
        return {**measured, **answer, **({} if "seconds" in answer else {"estimate": estimate()})}


def _map_memory(size: int) -> None:
    """Touch `size` bytes of memory in another process, just before a peer needs them.

    A virtual machine takes back idle memory within seconds, and is slow to map it again. No peer
    should pay for that. Using another process keeps this memory out of the measured peak.
    """
    subprocess.run([sys.executable, "-c", f"import numpy; numpy.ones({size}, 'u1')"], check=True)


def _rehearse(contender: Callable[..., Any], job: contenders.Job, options: dict[str, Any]) -> None:
    """Run the contender on a tiny file, to keep lazy imports and compilation out of the timing."""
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
    workload = resolve_name(request["kind"])(**request["workload"])
    job = contenders.Job(workload, *map(Path, request["folders"]))
    try:
        return timed(resolve_name(request["contender"]), job, **request["options"])
    except contenders.Skipped as reason:
        return {"note": f"skipped: {reason}"}


if __name__ == "__main__":
    # If memory runs out, the kernel should end this process and no other.
    Path("/proc/self/oom_score_adj").write_text("1000")
    print(json.dumps(serve(json.loads(sys.argv[1])), default=lambda x: np.asarray(x).tolist()))
