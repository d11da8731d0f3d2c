"""Dask clusters on loopback. Tests share one, since it takes seconds to start."""

import atexit
import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

from distributed import Client, LocalCluster

from streampca._engine.plan import plan

_open = ExitStack()
atexit.register(_open.close)


def start(workers, **options):
    return LocalCluster(
        **{
            "n_workers": workers,
            "threads_per_worker": 1,
            "memory_limit": "2GB",
            "protocol": "tcp://",
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
            "scheduler_kwargs": {"dashboard": False},
            "silence_logs": logging.CRITICAL,
        }
        | options
    )


def cut_small_data(monkeypatch):
    """Plan at least four blocks, so that small data gives every worker a span."""

    def planned(matrix, demand, capacity):
        rows = min(demand.rows, matrix.shape[demand.axis] // 4 or 1)
        return plan(matrix, replace(demand, rows=rows), capacity)

    monkeypatch.setattr("streampca._engine.engine.plan", planned)


@cache
def _shared():
    return _open.enter_context(Client(_open.enter_context(start(2)), set_as_default=False))


def shared_client():
    """Of two one-thread processes. It is not Dask's default, so other tests do not meet it."""
    client = _shared()
    client.wait_for_workers(2, timeout=60)
    return client
