"""What a Dask cluster has to offer, and whether its workers see what the driver sees."""

import asyncio
import pickle
import socket
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from time import monotonic, sleep
from typing import Any

from .._errors import InputError, StreamPCAError
from .._protocols import Matrix
from .._version import __version__
from .plan import Capacity
from .resources import Resources
from .visit import visit

_ARRIVAL = 5.0  # seconds for which a cluster may be empty at the start
_PAUSE = 0.8  # the share of its limit at which Dask pauses a worker
_INTERPRETER = 150_000_000  # bytes that a worker takes when idle


@dataclass(frozen=True)
class Worker:
    address: str
    host: str
    threads: int
    limit: int  # of its memory in bytes, or 0
    machine: int  # the bytes that it could use if it were alone


def find_workers(client: Any) -> list[Worker]:
    """Every worker, once it is known that there is one and that all run this streampca."""

    def describe(dask_worker: Any) -> tuple[Any, ...]:
        # A nested function travels by value, and so runs where streampca is missing.
        import socket

        try:
            import scipy.linalg  # noqa: F401  # every task needs it, so all workers load it now

            from .._version import __version__ as version
            from .resources import usable_memory
        except ImportError:
            return (None,)
        limit = dask_worker.memory_manager.memory_limit or 0
        return version, socket.gethostname(), dask_worker.state.nthreads, limit, usable_memory()

    deadline = monotonic() + _ARRIVAL
    while not (found := visit(client, describe)):
        if monotonic() > deadline:
            raise StreamPCAError(
                "The Dask cluster has no workers. Start some, and wait until they have joined."
            )
        sleep(0.1)
    for address, (version, *_) in found.items():
        if version != __version__:
            has = f"streampca {version}" if version else "no streampca"
            raise StreamPCAError(
                f"The Dask worker at {address} has {has}. Install {__version__} on every worker."
            )
    return [Worker(address, *found[address][1:]) for address in sorted(found)]


def capacity_of(workers: list[Worker], resources: Resources) -> Capacity:
    """From limits alone. What is in use varies, and with it would vary the plan and the bits."""
    threads: Counter[str] = Counter()
    for worker in workers:
        threads[worker.host] += worker.threads

    def slot(worker: Worker) -> int:
        limit = worker.limit or worker.machine * worker.threads // threads[worker.host]
        return int(max(_PAUSE * limit - _INTERPRETER, limit / 8)) // worker.threads

    nearby = threads[socket.gethostname()] if resources.memory is not None else 0
    count = int(resources.workers or threads.total())
    return Capacity(resources.budget, count, min(map(slot, workers)), nearby)


def check_data(client: Any, workers: list[Worker], matrix: Matrix, stamp: str) -> None:
    found = visit(client, _stamp, pickle.dumps(matrix), workers=_one_a_host(workers))
    for address, (theirs, reason) in found.items():
        if theirs is None:
            raise InputError(
                f"The Dask worker at {address} cannot see {matrix.name}, which must lie at the "
                f"same path on every machine, or in object storage. There, {reason}"
            )
        if theirs != stamp:
            raise InputError(
                f"{matrix.name} is another file on the Dask worker at {address}, or is changing: "
                "its size or time differs. Use a shared file system, or object storage."
            )


def check_checkpoints(client: Any, workers: list[Worker], folder: Path) -> None:
    """Or each machine would quietly fill a folder of its own."""
    try:
        probe = NamedTemporaryFile(prefix=".streampca-", dir=folder)  # noqa: SIM115
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror}. Check `checkpoint=`."
        ) from error
    with probe:
        found = visit(client, Path.exists, Path(probe.name), workers=_one_a_host(workers))
    for address, seen in found.items():
        if not seen:
            raise InputError(
                f"The Dask worker at {address} cannot see the folder {folder}. "
                "Give `checkpoint=` a place that all machines share."
            )


async def _stamp(payload: bytes) -> tuple[str | None, str]:
    matrix = pickle.loads(payload)
    for place, _ in matrix.places:
        if "://" not in place and not Path(place).exists():
            return None, f"{place} does not exist."
    try:
        return await asyncio.to_thread(matrix.stamp), ""
    except StreamPCAError as error:
        return None, str(error)


def _one_a_host(workers: list[Worker]) -> list[str]:
    return list({worker.host: worker.address for worker in workers}.values())
