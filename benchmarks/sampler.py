"""Sample from outside whether this process holds the GIL or h5py's lock.

Each lock has a word in memory that is nonzero while the lock is held. A second process, which runs
this file, reads those words tens of thousands of times a second. It never pauses this process and
takes neither lock. The words are read about a microsecond apart, so the time in which either lock
is held can be short by that much for each call into HDF5.
"""

import ctypes
import os
import random
import select
import subprocess
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

WORD = 4  # the bytes in a C int
MEAN_PAUSE = 20e-6  # seconds between samples


def gil_address() -> int:
    """Find the GIL's word, by copying the interpreter's state with the GIL held and released."""
    if sys.version_info < (3, 12):
        start = ctypes.addressof(ctypes.c_int.in_dll(ctypes.pythonapi, "_PyRuntime"))
    else:
        start = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Main", ctypes.pythonapi))()

    def copied(library: ctypes.CDLL) -> bytes:
        copy = ctypes.create_string_buffer(2**14)
        library.memcpy(copy, ctypes.c_void_p(start), ctypes.c_size_t(len(copy)))
        return copy.raw

    # A call through PyDLL keeps the GIL, and a call through CDLL releases it.
    keeping, releasing = ctypes.PyDLL(None), ctypes.CDLL(None)
    return start + _offset("the GIL", lambda: (copied(keeping), copied(releasing)))


def h5py_lock_address() -> int:
    """Find the word of the lock that h5py holds during every call into HDF5."""
    from h5py._objects import phil

    def copies() -> tuple[bytes, bytes]:
        with phil:
            held = ctypes.string_at(id(phil), phil.__sizeof__())
        return held, ctypes.string_at(id(phil), len(held))

    return id(phil) + _offset("h5py's lock", copies)


def _offset(lock: str, copies: Callable[[], tuple[bytes, bytes]]) -> int:
    """Return the offset of the word that is 1 while a lock is held, and 0 while it is free.

    `copies` copies the memory in both states. Another word can change in the same way by chance, so
    the copies are taken nine times.
    """
    votes: Counter[int] = Counter()
    for _ in range(9):
        pairs = zip(*(array("i", copy) for copy in copies()), strict=True)
        votes.update(WORD * index for index, pair in enumerate(pairs) if pair == (1, 0))
    offsets = [offset for offset, count in votes.items() if count >= 5]
    if len(offsets) != 1:
        raise LookupError(f"the state of {lock} was not found in memory")
    return offsets[0]


@contextmanager
def sampling(addresses: Sequence[int]) -> Iterator[Counter[tuple[bool, ...]]]:
    """Yield a counter of samples, which is filled when the context ends.

    A sample tells for each address whether the word there was nonzero.
    """
    samples: Counter[tuple[bool, ...]] = Counter()
    with Path("/proc/self/mem").open("rb") as memory:
        command = [sys.executable, "-IS", __file__, *map(str, [memory.fileno(), *addresses])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, pass_fds=[memory.fileno()], **pipes) as sampler:
            sampler.stdout.readline()
            with _on_separate_cores(sampler.pid):
                yield samples
            lines = sampler.communicate()[0].split()
    samples.update(tuple(digit == ord("1") for digit in line) for line in lines)


@contextmanager
def _on_separate_cores(sampler: int) -> Iterator[None]:
    """Give the sampler one core, and this thread and those that it starts the others.

    Linux might otherwise wake the sampler on the worker's core, and so interrupt the worker.
    """
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(sampler, cores[-1:])
    os.sched_setaffinity(0, cores[:-1] or cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _sample(memory: int, *addresses: int) -> None:
    """Print an empty line when ready, sample until the input is closed, and print the samples."""
    Path("/proc/self/timerslack_ns").write_text("1")  # Linux would add 50 µs to each pause
    print(flush=True)
    lines, closed = [], False
    while not closed:
        words = [os.pread(memory, WORD, address) for address in addresses]
        lines.append("".join("1" if any(word) else "0" for word in words))
        # A random pause cannot fall into step with a loop in the sampled process.
        closed = any(select.select([sys.stdin], [], [], random.uniform(0, 2 * MEAN_PAUSE)))
    print("\n".join(lines))


if __name__ == "__main__":
    _sample(*map(int, sys.argv[1:]))
