"""Limits of speed. Each contender here does only one part of a job, on all cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from .contenders import CORES, Answer, Job
from .storage import LAYOUTS, compressed_chunks, matrix


def bare_product(job: Job) -> Answer:
    """Do only the float32 products that a fit needs, on a block in memory."""
    n, d = job.workload.rows, job.workload.features

    def multiply(core: int) -> None:
        block, product = np.full((8192, d), 0.5, np.float32), np.empty((d, d), np.float32)
        for left in range(n // CORES, 0, -len(block)):
            np.matmul(block[:left].T, block[:left], out=product)

    with threadpool_limits(1):
        return {"seconds": _on_all_cores(multiply)}


def bare_projection(job: Job) -> Answer:
    """Do only the float32 products that a projection needs, on a block that stays in cache."""
    n, d, k = job.workload.rows, job.workload.features, job.workload.k

    def multiply(core: int) -> None:
        block, components = np.full((1024, d), 0.5, np.float32), np.full((d, k), 0.5, np.float32)
        scores = np.empty((len(block), k), np.float32)
        for left in range(n // CORES, 0, -len(block)):
            np.matmul(block[:left], components, out=scores[:left])

    with threadpool_limits(1):
        return {"seconds": _on_all_cores(multiply)}


def bare_decoding(job: Job) -> Answer:
    """Only decode the stored chunks, from memory into one reused buffer for each core."""
    import imagecodecs

    decode = getattr(imagecodecs, f"{LAYOUTS[job.workload.storage].codec}_decode")
    x, chunks = matrix(job.path), compressed_chunks(job.path)

    def decode_share(core: int) -> None:
        buffer = np.empty(x.chunks, x.dtype).ravel().view(np.uint8)
        for chunk in chunks[core::CORES]:
            decode(chunk, out=buffer)

    return {"seconds": _on_all_cores(decode_share), "note": f"{len(chunks):,} compressed chunks"}


def bare_read(job: Job) -> Answer:
    return {"seconds": read_through(job.path)}


def read_through(path: Path) -> float:
    """Read a file or folder into small reused buffers, and return the seconds that it took."""
    files = [path] if path.is_file() else [part for part in path.rglob("*") if part.is_file()]

    def read(core: int) -> None:
        buffer = bytearray(2**20)
        for part in files:
            pieces = range(0, part.stat().st_size, len(buffer))
            share = -(-len(pieces) // CORES)
            with part.open("rb", buffering=0) as file:
                for offset in pieces[core * share : (core + 1) * share]:
                    os.preadv(file.fileno(), [buffer], offset)

    return _on_all_cores(read)


def _on_all_cores(work: Callable[[int], None]) -> float:
    """Call `work` on a thread for each core, with that core's number, and return the seconds."""
    start = perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(work, range(CORES)))
    return perf_counter() - start
