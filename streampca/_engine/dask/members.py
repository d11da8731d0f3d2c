"""Lists a cluster's workers, and checks that they see the same files as the driver does."""

import asyncio
import pickle
import socket
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from time import monotonic, sleep
from typing import Any

from ..._errors import InputError, StreamPCAError
from ..._protocols import Matrix
from ..._version import __version__
from ..plan import Capacity
from ..resources import Resources

_ARRIVAL = 5.0  # seconds for which a cluster may be empty at the start
_PAUSE = 0.8  # the share of its limit at which Dask pauses a worker
_INTERPRETER = 150_000_000  # bytes that a worker takes when idle


@dataclass(frozen=True)
class Worker:
    address: str
    host: str
    threads: int
    limit: int  # Dask's limit on its memory in bytes, or 0 for none
    machine: int  # the bytes that it could use if it were alone


class Members:
    """The workers that serve a job. One that joins late is checked as the first ones were."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.workers: list[Worker] = []
        self._data: tuple[Matrix, str] | None = None
        self._checkpoints: Path | None = None
        deadline = monotonic() + _ARRIVAL
        while not self.update():
            if monotonic() > deadline:
                raise StreamPCAError(
                    "The Dask cluster has no workers. Start some, and wait until they have joined."
                )
            sleep(0.1)

    @property
    def threads(self) -> Counter[str]:
        """Return the number of threads of each worker, by its address."""
        return Counter({w.address: w.threads for w in self.workers})

    def update(self) -> list[Worker]:
        present = self.client.nthreads()
        new = self._describe({a: present[a] for a in present.keys() - self.threads.keys()})
        self._check(new)
        self.workers = [w for w in self.workers if w.address in present] + new
        return self.workers

    def require(self, matrix: Matrix, stamp: str | None, checkpoints: Path | None) -> None:
        """Refuse a job whose data or checkpoints a worker does not see as the driver does."""
        self._data = (matrix, stamp) if stamp is not None and matrix.portable else None
        self._checkpoints = checkpoints
        self._check(self.workers)

    def _describe(self, threads: dict[str, int]) -> list[Worker]:
        def describe(dask_worker: Any) -> tuple[Any, ...]:
            # Dask sends a nested function's code, so this one also runs where streampca is missing.
            import socket

            try:
                import scipy.linalg  # noqa: F401  # every task needs it, so all workers load it now

                from ..._version import __version__ as version
                from ..resources import usable_memory
            except ImportError:
                return None, "", 0, 0
            limit = dask_worker.memory_manager.memory_limit or 0
            return version, socket.gethostname(), limit, usable_memory()

        workers = []
        for address, (version, host, *memory) in sorted(self._ask([*threads], describe).items()):
            if version != __version__:
                has = f"streampca {version}" if version else "no streampca"
                raise StreamPCAError(
                    f"The Dask worker at {address} has {has}. "
                    f"Install {__version__} on every worker."
                )
            workers.append(Worker(address, host, threads[address], *memory))
        return workers

    def _check(self, workers: list[Worker]) -> None:
        one_a_host = list({w.host: w.address for w in workers}.values())
        if one_a_host and self._data:
            self._check_data(one_a_host, *self._data)
        if one_a_host and self._checkpoints:
            self._check_checkpoints(one_a_host, self._checkpoints)

    def _check_data(self, addresses: list[str], matrix: Matrix, stamp: str) -> None:
        for address, (theirs, reason) in self._ask(addresses, _stamp, pickle.dumps(matrix)).items():
            if theirs is None:
                raise InputError(
                    f"The Dask worker at {address} cannot see {matrix.name}, which must lie at the "
                    f"same path on every machine, or in object storage. There, {reason}"
                )
            if theirs != stamp:
                raise InputError(
                    f"{matrix.name} is another file on the Dask worker at {address}, or is "
                    "changing: its size or time differs. Use a shared file system, or object "
                    "storage."
                )

    def _check_checkpoints(self, addresses: list[str], folder: Path) -> None:
        """Refuse a folder that is not shared: each machine would quietly fill one of its own."""
        try:
            probe = NamedTemporaryFile(prefix=".streampca-", dir=folder)  # noqa: SIM115
        except OSError as error:
            raise InputError(
                f"Cannot write in {folder}: {error.strerror}. Check `checkpoint=`."
            ) from error
        with probe:
            found = self._ask(addresses, Path.exists, Path(probe.name))
        for address, seen in found.items():
            if not seen:
                raise InputError(
                    f"The Dask worker at {address} cannot see the folder {folder}. "
                    "Give `checkpoint=` a place that all machines share."
                )

    def _ask(self, addresses: list[str], *call: Any) -> dict[str, Any]:
        """Call a function on workers, however busy they are. One that is lost gives no answer."""
        found = self.client.run(*call, workers=addresses, on_error="return") if addresses else {}
        for answer in found.values():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise answer
        return {address: it for address, it in found.items() if not isinstance(it, OSError)}


async def _stamp(payload: bytes) -> tuple[str | None, str]:
    matrix = pickle.loads(payload)
    for place, _ in matrix.places:
        if "://" not in place and not Path(place).exists():
            return None, f"{place} does not exist."
    try:
        return await asyncio.to_thread(matrix.stamp), ""
    except StreamPCAError as error:
        return None, str(error)


def capacity_of(workers: list[Worker], resources: Resources) -> Capacity:
    """Return the threads and memory that these workers offer.

    Only their limits count. The memory in use varies, and would change the plan and the bits.
    """
    threads: Counter[str] = Counter()
    for w in workers:
        threads[w.host] += w.threads

    def slot(w: Worker) -> int:
        limit = w.limit or w.machine * w.threads // threads[w.host]
        return int(max(_PAUSE * limit - _INTERPRETER, limit / 8)) // w.threads

    nearby = threads[socket.gethostname()] if resources.memory is not None else 0
    count = int(resources.workers or threads.total())
    return Capacity(resources.budget, count, min(map(slot, workers)), nearby)
