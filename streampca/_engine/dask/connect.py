"""Makes a Dask client for one command, by joining a cluster, starting one or queueing for one.

A cluster that is started here uses TLS, and serves its status pages on loopback only. For a batch
system, the certificate and its key lie in a private folder `.streampca-*` until the job ends. That
folder is made in dask-jobqueue's `shared_temp_directory` if one is set, and the nodes must see it.
The site's settings under `jobqueue` in Dask's configuration apply, and a job file's
`scheduler_options` override the site's key by key.

A cluster that is joined is as open as its owner made it. If it uses TLS, Dask's configuration must
name the certificates.
"""

import asyncio
import json
import logging
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..._errors import InputError, StreamPCAError, require
from ..._internals import close_unsubmitted
from ..._signals import stop_on_sigterm
from ..._system import TERMINATE
from ..resources import Resources, usable_memory

KINDS = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
    "htcondor": "HTCondorCluster",
}

_ANSWER = 5.0  # seconds in which a scheduler must answer
_QUEUE = 6 * 3600.0  # seconds for which workers may be queued
_WORKER = 250_000_000  # bytes of the budget that make another local process worth starting
_PROCESS = 100_000_000  # bytes that a worker takes before it has any work
_STATUS = "127.0.0.1:0"  # where status pages are served: a free port, for this machine alone


@contextmanager
def connect(scheduler: str, workers: int | None, memory: str | int | None) -> Iterator[Any]:
    """Yield a client of the scheduler at an address or in a file, or of a new "local" cluster.

    `workers` and `memory` size a local cluster. The job itself needs them too, with any cluster.
    """
    if scheduler == "local" and workers and workers * _PROCESS > usable_memory():
        raise InputError(
            f"This machine has too little memory for {workers:,} processes. Give `workers=` fewer."
        )
    resources = Resources(memory, workers)
    with (
        stop_on_sigterm(),
        _quiet(),
        _local(resources) if scheduler == "local" else _join(scheduler) as client,
    ):
        yield client


@contextmanager
def launch(
    kind: str, workers: int, settings: Mapping[str, Any], patience: float = _QUEUE
) -> Iterator[Any]:
    """Submit `workers` workers through dask-jobqueue, and yield a client once all are running."""
    from distributed import Client

    if kind not in KINDS:
        raise InputError(f"There is no cluster of the kind {kind!r}. Use {', '.join(KINDS)}.")
    count = Resources(workers=workers).threads
    cluster_type = cluster_class(kind)
    with stop_on_sigterm(), _quiet(), ExitStack() as stack:
        try:
            cluster = cluster_type(**_private(kind, settings, stack))
        except (TypeError, ValueError, RuntimeError, OSError) as error:
            reason = str(error).partition("\n")[0]  # the next lines repeat every setting
            raise InputError(f"The {kind} cluster's settings are wrong: {reason}") from None
        stack.callback(cluster.close)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        try:
            cluster.sync(_submit, cluster, count)
            client.wait_for_workers(count, patience)
        except TimeoutError as error:
            raise StreamPCAError(f"{error} Look at the queue, and at the workers' logs.") from None
        except (OSError, RuntimeError) as error:
            # The rest of dask-jobqueue's message is the job script, which may set credentials.
            reason = str(error).rpartition("stderr:")[2].strip()
            raise StreamPCAError(f"The {kind} workers could not be submitted: {reason}") from None
        yield client


def setting_of(kind: str, settings: Mapping[str, Any], key: str) -> Any:
    """Return a batch cluster's setting from the job file, or else from Dask's own files."""
    import dask

    section = settings.get("config_name", kind)
    return settings.get(key) or dask.config.get(f"jobqueue.{section}.{key}", None)


def _private(kind: str, settings: Mapping[str, Any], stack: ExitStack) -> dict[str, Any]:
    """Return the settings of a batch cluster that nobody else can use or watch.

    A scheduler and its workers run any code that they are sent, so they ask for a certificate. It
    is made for this cluster, and deleted when `stack` closes.
    """
    if not isinstance(secure := settings.get("security", True), bool):
        raise InputError(f"security takes true or false, not {secure!r:.60}.")
    of_site = setting_of(kind, {**settings, "scheduler_options": None}, "scheduler_options")
    shared = setting_of(kind, settings, "shared_temp_directory") or "."
    return {
        "silence_logs": logging.CRITICAL,
        **settings,
        "security": stack.enter_context(_certificate(shared)) if secure else None,
        # Dask's own defaults would serve the status pages and the logs to the whole network.
        "scheduler_options": {
            "dashboard_address": _STATUS,
            **(of_site or {}),
            **settings.get("scheduler_options", {}),
        },
        "worker_extra_args": [
            *("--dashboard-address", _STATUS),
            *(setting_of(kind, settings, "worker_extra_args") or ()),
        ],
    }


@contextmanager
def _certificate(shared: str) -> Iterator[Any]:
    """Yield Dask's `Security` for a new certificate, kept in a private folder within `shared`."""
    from distributed import Security

    made, parent = Security.temporary(), Path(os.path.expandvars(shared)).expanduser().absolute()
    with TemporaryDirectory(prefix=".streampca-", dir=parent) as folder:
        certificate, key = Path(folder, "certificate.pem"), Path(folder, "key.pem")
        certificate.write_text(made.tls_ca_file)
        key.write_text(made.tls_worker_key)
        files = {
            f"tls_{role}_{kind}": str(path)
            for role in ("client", "scheduler", "worker")
            for kind, path in (("cert", certificate), ("key", key))
        }
        yield Security(require_encryption=True, tls_ca_file=str(certificate), **files)


def cluster_class(kind: str) -> Any:
    """Return dask-jobqueue's class for this kind of cluster.

    Importing dask-jobqueue makes Ctrl-C exit with status 0, so the handler is put back.
    """
    handler = signal.getsignal(signal.SIGINT)
    jobqueue = require("dask_jobqueue", "jobqueue", f"A {kind} cluster")
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return getattr(jobqueue, KINDS[kind])


async def _submit(cluster: Any, count: int) -> None:
    """Submit the workers, and raise if the queue refuses them: `scale` alone only logs that."""
    cluster.scale(count)
    try:
        await cluster
        await asyncio.gather(*cluster.workers.values())
    except (OSError, RuntimeError):
        await asyncio.gather(*cluster.workers.values(), return_exceptions=True)
        for job in cluster.workers.values():
            if job.job_id is None:
                close_unsubmitted(job)
        raise


def local_workers(resources: Resources) -> int:
    return resources.workers or min(resources.threads, resources.budget // _WORKER or 1)


@contextmanager
def _local(resources: Resources) -> Iterator[Any]:
    import dask
    from distributed import Client, LocalCluster

    with (
        # With this setting, glibc returns all freed memory to the system, and every temporary array
        # costs page faults. So it is unset.
        dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}),
        LocalCluster(
            n_workers=local_workers(resources),
            threads_per_worker=1,
            memory_limit=0,  # the plan keeps the workers of this machine within the budget
            silence_logs=logging.CRITICAL,
            preload=[__name__],
            scheduler_kwargs={"dashboard": False},
            host="127.0.0.1",
            dashboard_address=_STATUS,
            protocol="tls://",
            security=True,  # the other users of this machine can reach loopback too
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def dask_setup(worker: Any) -> None:
    """Make a local worker ignore SIGINT and SIGTERM. Dask calls this in each worker.

    A signal reaches the whole process group. The workers ignore it, and the driver stops them.
    """
    for number in (signal.SIGINT, TERMINATE):
        signal.signal(number, signal.SIG_IGN)


def _join(scheduler: str) -> Any:
    from distributed import Client

    # Dask would wait for ever for a scheduler file to appear.
    address = scheduler if ":" in scheduler and not Path(scheduler).exists() else _read(scheduler)
    try:
        asyncio.run(_probe(address))
    except ValueError as error:
        raise InputError(f"`scheduler=` has an address that Dask cannot use: {error}.") from None
    except OSError:
        raise StreamPCAError(
            f"No Dask scheduler answers at {address.rpartition('@')[2]}. "
            "Check `scheduler=`, and that the scheduler is running."
        ) from None
    return Client(address, set_as_default=False)


async def _probe(address: str) -> None:
    """Check that a scheduler answers at the address, before a client is made.

    A client that fails to start is slow, and hangs when it is garbage collected.
    """
    from distributed import Security
    from distributed.comm import core

    connection = await core.connect(address, _ANSWER, **Security().get_connection_args("client"))
    await connection.close()


def _read(scheduler_file: str) -> str:
    try:
        with Path(scheduler_file).open("rb") as file:
            return str(json.loads(file.read(2**24))["address"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            '`scheduler=` must be "local", an address such as tcp://host:8786, or the file that '
            f"`dask scheduler --scheduler-file` writes. {scheduler_file} is none of these."
        ) from None


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence Dask's logs, which report every start and stop, and errors that are raised anyway."""
    import distributed  # noqa: F401  # importing it sets the levels

    names = "distributed", "distributed.client", "dask_jobqueue", "tornado.application", "asyncio"
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
