"""Predicts a cluster's capacity from its settings, to plan a job before the cluster starts."""

import socket
from collections.abc import Mapping
from functools import partial
from math import ceil
from typing import Any

from dask.utils import parse_bytes
from distributed.deploy.utils import nprocesses_nthreads

from ..._errors import InputError
from ..plan import Capacity
from ..resources import Resources, usable_memory
from .connect import local_workers, setting_of
from .members import Worker, capacity_of


def local_capacity(sized: Resources, resources: Resources) -> Capacity:
    """Return the capacity of the local cluster that `connect` would start for `sized`."""
    worker = Worker("", socket.gethostname(), 1, 0, usable_memory())
    return capacity_of([worker] * local_workers(sized), resources)


def joined_capacity(resources: Resources) -> Capacity:
    """Return the capacity to assume for a running cluster, without connecting to it.

    Only the job's own resources are known, so each thread is taken to have the job's whole budget.
    """
    return Capacity(resources.budget, resources.threads, slot=resources.budget)


def queued_capacity(
    kind: str, workers: int, settings: Mapping[str, Any], resources: Resources
) -> Capacity:
    """Return the capacity of a batch cluster.

    dask-jobqueue cuts each batch job into processes, and starts only whole jobs.
    """
    setting = partial(setting_of, kind, settings)
    cores = setting("cores") or 1
    processes = setting("processes") or nprocesses_nthreads(cores)[0]
    try:
        limit = parse_bytes(setting("memory") or 0) // processes
    except (ValueError, AttributeError, OverflowError):
        raise InputError(f'needs a memory such as "4GB", not {setting("memory")!r:.60}.') from None
    worker = Worker("", "a node", max(cores // processes, 1), limit, resources.budget * workers)
    return capacity_of([worker] * (ceil(workers / processes) * processes), resources)
