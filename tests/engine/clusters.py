"""Dask clusters on loopback. The tests of a file share one, since it is slow to start."""

import logging
import multiprocessing
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from time import monotonic, sleep

import dask
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context

from streampca._engine.plan import plan
from tests.systems import WINDOWS, need_dask

PATIENCE = 60  # seconds; whatever takes longer has hung
_open = ExitStack()

# Workers and jobs are forked from a server that has done the importing. All tests share that
# server, and the list that is set last before it starts counts, so this one serves them all.
_METHOD = "spawn" if WINDOWS else "forkserver"
PROCESSES = multiprocessing.get_context(_METHOD)
_IMPORTED = [
    *("tests.engine.test_faults", "tests.engine.test_resuming", "tests.engine.test_dask"),
    *("streampca._cli.group", "streampca._engine.dask.cluster", "fsspec", "scipy.linalg"),
]
_SETTINGS = {
    "distributed.worker.multiprocessing-method": _METHOD,
    "distributed.deploy.lost-worker-timeout": "10m",  # or a slow restart ends the worker for good
}
with dask.config.set(_SETTINGS):
    get_mp_context()  # Dask sets a list of its own, the first time
if not WINDOWS:
    PROCESSES.set_forkserver_preload(_IMPORTED)


def until(condition):
    deadline = monotonic() + PATIENCE
    while not condition():
        assert monotonic() < deadline, "it never happened"
        sleep(0.02)


def start(workers, **options):
    need_dask()
    usual = {
        "n_workers": workers,
        "threads_per_worker": 1,
        "memory_limit": "2GB",
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    if options.get("processes") is False:  # Dask would count all of pytest's memory, and pause
        usual["memory_limit"] = 0
    with dask.config.set(_SETTINGS):
        return LocalCluster(**usual | options)


def cut_small_data(monkeypatch):
    """Plan at least four blocks, so that small data gives every worker a span."""

    def planned(matrix, demand, capacity):
        rows = min(demand.rows, matrix.shape[demand.axis] // 4 or 1)
        return plan(matrix, replace(demand, rows=rows), capacity)

    monkeypatch.setattr("streampca._engine.engine.plan", planned)


@cache
def _shared():
    _open.enter_context(dask.config.set(_SETTINGS))
    return _open.enter_context(Client(_open.enter_context(start(2)), set_as_default=False))


def shared_client():
    """Of two one-thread processes. It is not Dask's default, so other tests do not meet it."""
    client = _shared()
    client.wait_for_workers(2, timeout=PATIENCE)
    return client


def close_shared():
    _open.close()
    _shared.cache_clear()
