"""Calls a function on Dask workers directly, however busy their threads are."""

import asyncio
from concurrent.futures import wait
from typing import Any


def visit(client: Any, *call: Any, workers: list[str] | None = None) -> dict[str, Any]:
    """The answers by address. A worker that has died or cannot be reached gives none.

    `Client.run` alone goes on dialling a dead worker for half a minute. Here the call is made again
    without it, so a call to several workers must bear repeating.
    """

    async def run(addresses: list[str]) -> dict[str, Any]:
        return await client.run(*call, workers=addresses, on_error="return")

    while workers := list(client.nthreads(workers)):
        running = asyncio.run_coroutine_threadsafe(run(workers), client.loop.asyncio_loop)
        try:
            while wait([running], 0.25).not_done and len(client.nthreads(workers)) == len(workers):
                pass
            if running.done():
                return _without_failures(running.result())
        finally:
            running.cancel()
    return {}


def _without_failures(found: dict[str, Any]) -> dict[str, Any]:
    for answer in found.values():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise answer
    return {address: answer for address, answer in found.items() if not isinstance(answer, OSError)}
