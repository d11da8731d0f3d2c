"""A pass on two Dask workers, one of which runs at a third of its speed.

The ideal is the time in which both workers would finish together, at the speeds that they showed
within their spans. Waiting, scheduling, and moving and merging states all add to it. The error in
the table is the share by which the pass exceeds the ideal.
"""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter, sleep, thread_time
from typing import Any
from unittest.mock import patch

import streampca
from streampca._engine.engine import Engine
from streampca._protocols import View

from .benchmark import Benchmark
from .contenders import Answer, Job
from .measure import Entry
from .targets import Target
from .workloads import EMBEDDINGS

SLOWDOWN = 3


@dataclass
class Tally:
    """The work that one worker's thread has done."""

    rows: int = 0
    worked: float | None = None  # the thread's processor time after its last read


_tally = Tally()


class Slowed(View):
    """A view that slows one process, by sleeping before each read in proportion to its work."""

    process: int

    def read(self, samples: slice, features: slice, workspace: Any) -> Any:
        if os.getpid() == self.process and _tally.worked:
            sleep((SLOWDOWN - 1) * (thread_time() - _tally.worked))
        _tally.rows, _tally.worked = _tally.rows + samples.stop - samples.start, thread_time()
        return super().read(samples, features, workspace)


def _rows_read() -> int:
    """Return the rows that this worker has read since the last call."""
    rows, _tally.rows, _tally.worked = _tally.rows, 0, None
    return rows


def one_pass(job: Job, *, times: int, client: Any = None) -> Answer:
    """Time the pass of a fit over the data, repeated `times` times, without the eigenproblem."""
    from distributed import get_task_stream

    if client is None:  # the rehearsal before the cluster starts
        return {}
    data, answer, fold = Slowed(streampca.open([job.path] * times).matrix), {}, Engine.fold
    data.process = min(client.run(os.getpid).values())

    def timed(*arguments: Any) -> Any:
        client.run(_rows_read)
        with get_task_stream(client) as stream:
            start, state = perf_counter(), fold(*arguments)
            answer["seconds"] = perf_counter() - start
        rows, busy = client.run(_rows_read), Counter[str]()
        for task in stream.data:
            if task["key"][0].startswith("fold"):
                computing = task["startstops"][-1]
                busy[task["worker"]] += computing["stop"] - computing["start"]
        speeds = [rows[worker] / seconds for worker, seconds in busy.items()]
        answer["ideal"] = ideal = data.shape[0] / sum(speeds)
        answer["note"] = f"ideal {ideal:.2f} s, speeds 1 to {max(speeds) / min(speeds):.1f}"
        return state

    with patch.object(Engine, "fold", timed):
        streampca.fit(streampca.Source.bare(data), job.workload.k, client=client)
    return answer


def _excess(job: Job, answer: Answer) -> float:
    return answer["seconds"] / answer["ideal"] - 1


def _near_ideal(name: str) -> Target:
    return Target(f"time of {name} ÷ ideal", lambda r: 1 + r[name].error, at_most=1.2)


def benchmarks() -> Iterator[Benchmark]:
    options = {f"streampca {times}x": {"cluster": True, "times": times} for times in (1, 4)}
    entries = [
        Entry(name, one_pass, EMBEDDINGS, given, once=True, error=_excess)
        for name, given in options.items()
    ]
    yield Benchmark("uneven", entries, list(map(_near_ideal, options)), charted=False)
